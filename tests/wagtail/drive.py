"""Does to the site in `press` what its people would. `drive.py STEP ARGUMENT...` runs one of STEPS."""

import io
import json
import os
import sys
from pathlib import Path

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "press.settings"
sys.path.append(str(Path.cwd()))
django.setup()

from bs4 import BeautifulSoup
from django.conf import settings
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Group, User
from django.core.files.base import ContentFile
from django.core.files.images import ImageFile
from django.core.management import call_command
from django.test import Client
from PIL import Image as Bitmap
from press import models
from wagtail.contrib.redirects.models import Redirect
from wagtail.documents.models import Document
from wagtail.images.models import Image
from wagtail.models import Comment, Page, Site
from wagtail.test.utils.form_data import querydict_from_html

REAL_PASSWORD = "canary-password"
PEOPLE = [("Zed", "Canary"), ("Ada", "Canaryson"), ("Olu", "Canarywood")]
BLOCKS = ["heading", "paragraph", "picture", "quote"]


def migrate() -> None:
    call_command("makemigrations", "press", interactive=False, verbosity=0)
    call_command("migrate", verbosity=0)


def fill() -> None:
    """Every personal value has `canary` in it."""
    users = [
        User.objects.create_user(
            f"{first}.{last}".lower(),
            f"{first}@canary.test".lower(),
            REAL_PASSWORD,
            first_name=first,
            last_name=last,
            is_superuser=first == "Zed",
        )
        for first, last in PEOPLE
    ]
    Group.objects.get(name="Editors").user_set.add(*users[1:])
    bitmap = io.BytesIO()
    Bitmap.new("RGB", (8, 8)).save(bitmap, "PNG")
    image = Image.objects.create(
        title="Zed Canary at home", file=ImageFile(bitmap, "zed-canary.png"), uploaded_by_user=users[0]
    )
    Document.objects.create(title="CV of Ada Canaryson", file=ContentFile(b"CV", "ada-canaryson-cv.txt"))
    home = Site.objects.get().root_page
    for user, title in zip(users, ["Spring news", "Opening hours", "Annual report"], strict=True):
        name = user.get_full_name()
        page = models.ArticlePage(
            title=title,
            owner=user,
            intro=f'<p>Write to <b>{name}</b> at <a href="mailto:{user.email}">{user.email}</a>.</p>',
            body=[
                {"type": "heading", "value": f"A word from {name}"},
                {"type": "paragraph", "value": f"<p>{name} lives at 12 Canary Street.</p>"},
                {"type": "picture", "value": image.pk},
                {"type": "quote", "value": {"text": "Call me on +1 415 867 5309", "author": name}},
            ],
        )
        home.add_child(instance=page)
        page.save_revision(user=user, log_action=True).publish(user=users[0])
        Comment.objects.create(page=page, user=user, text=f"Ask {name} first", contentpath="title")
        page = models.ArticlePage.objects.get(pk=page.pk)
        page.search_description = f"By {name}"
        # The editor opens this draft, and not the page's own row.
        page.save_revision(user=user, log_action=True)
    Redirect.add_redirect("/old-news", page)
    browse(log_in(users[0].username, REAL_PASSWORD))


def fill_more() -> None:
    for first, last in PEOPLE:
        models.Subscriber.objects.create(
            name=f"{first} {last}",
            email=f"{first}@readers.canary.test".lower(),
            unsubscribe_token=f"canary-token-{first}",
            preferences={"format": "html", "forward_to": f"{first}@home.canary.test"},
        )
    for page in models.ArticlePage.objects.all():
        page.contact_email = page.owner.email
        page.save_revision(user=page.owner, log_action=True).publish()


def hash_password(password: str) -> None:
    print(make_password(password))


def log_in(username: str, password: str) -> Client:
    client = Client()
    response = client.post("/admin/login/", {"username": username, "password": password})
    assert response.status_code == 302, "the login is refused"
    return client


def get(client: Client, url: str) -> str:
    response = client.get(url)
    assert response.status_code == 200, f"{url} gives {response.status_code}"
    return response.content.decode()


def browse(client: Client) -> None:
    page = models.ArticlePage.objects.earliest("pk")
    paths = ["", "users/", "groups/", "images/", "documents/", "redirects/", "account/"]
    paths += ["reports/site-history/", f"pages/{page.get_parent().pk}/", f"pages/{page.pk}/history/"]
    if settings.RELEASE > 1:
        paths.append("snippets/press/subscriber/")
    for path in paths:
        get(client, f"/admin/{path}")


def edit(client: Client, page: Page, title: str) -> None:
    """Sends the editor's form back as a browser would, with a new title."""
    url = f"/admin/pages/{page.pk}/edit/"
    html = get(client, url)
    form = querydict_from_html(html, form_id="page-edit-form")
    # Scripts in the browser make the fields of the blocks and of the comments.
    editor = BeautifulSoup(html, "html.parser").find(id="body")
    blocks = json.loads(editor["data-w-block-arguments-value"])[0]
    assert [block["type"] for block in blocks] == BLOCKS, blocks
    form["body-count"] = len(blocks)
    for index, block in enumerate(blocks):
        fields = {"type": block["type"], "id": block["id"], "order": index, "deleted": ""}
        match block["type"], block["value"]:
            case "quote", members:
                fields |= {f"value-{name}": value for name, value in members.items()}
            case "picture", image:
                fields["value"] = image["id"]
            case _, value:
                fields["value"] = value
        for name, value in fields.items():
            form[f"body-{index}-{name}"] = value
    for name, value in {"TOTAL_FORMS": 0, "INITIAL_FORMS": 0}.items():
        form[f"comments-{name}"] = value
    form["title"] = title
    form["action-publish"] = "action-publish"
    response = client.post(url, dict(form.lists()))
    assert response.status_code == 302, BeautifulSoup(response.content, "html.parser").select(
        ".error-message"
    )


def work(password: str, title: str) -> None:
    """What someone does on staging."""
    call_command("migrate", check_unapplied=True)
    assert Page.find_problems() == ([], [], [], [], []), "the tree of pages is broken"
    username = User.objects.filter(is_superuser=True, is_active=True).earliest("pk").username
    assert not Client().login(username=username, password=REAL_PASSWORD)
    client = log_in(username, password)
    browse(client)
    edit(client, models.ArticlePage.objects.get(slug="spring-news"), title)
    served = BeautifulSoup(get(Client(), "/spring-news/"), "html.parser")
    assert served.h1.text == title, served
    assert [section["class"][0] for section in served.select("section")] == BLOCKS, served
    for page in models.ArticlePage.objects.all():
        assert page.url == f"/{page.slug}/", page.url
        get(Client(), page.url)


STEPS = {step.__name__: step for step in [migrate, fill, fill_more, hash_password, work]}
STEPS[sys.argv[1]](*sys.argv[2:])
