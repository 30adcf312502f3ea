"""What the stories of the console do on any page."""

from playwright.sync_api import Locator, Page, expect


def card(page: Page, title: str) -> Locator:
    return page.locator("section").filter(has=page.get_by_role("heading", name=title, exact=True))


def go_to(page: Page, name: str) -> None:
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def enter(page: Page, field: Locator, text: str) -> None:
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    field.fill(text)
    field.press("Enter")


def downloaded(page: Page) -> str:
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    return download.value.path().read_text()


def assert_fits_a_phone(page: Page) -> None:
    size = page.viewport_size
    assert size
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.set_viewport_size(size)
