from django.conf import settings
from django.db import models
from wagtail import blocks
from wagtail.fields import RichTextField, StreamField
from wagtail.images.blocks import ImageChooserBlock
from wagtail.models import Page
from wagtail.snippets.models import register_snippet


class ArticlePage(Page):
    intro = RichTextField()
    body = StreamField(
        [
            ("heading", blocks.CharBlock()),
            ("paragraph", blocks.RichTextBlock()),
            ("picture", ImageChooserBlock()),
            ("quote", blocks.StructBlock([("text", blocks.TextBlock()), ("author", blocks.CharBlock())])),
        ]
    )
    content_panels = (*Page.content_panels, "intro", "body")

    if settings.RELEASE > 1:
        contact_email = models.EmailField(blank=True, default="")
        content_panels = (*content_panels, "contact_email")


if settings.RELEASE > 1:

    @register_snippet
    class Subscriber(models.Model):
        name = models.CharField(max_length=100)
        email = models.EmailField(unique=True)
        unsubscribe_token = models.CharField(max_length=40, unique=True)
        preferences = models.JSONField(default=dict)
