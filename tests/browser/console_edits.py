"""Stories of the playground: edits made in haste, and edits that begin on another page."""

import re

from console_page import assert_fits_a_phone, card, downloaded, enter, go_to
from playwright.sync_api import Page, Route, expect


def added_lines(page: Page) -> list[str]:
    return [line[1:] for line in downloaded(page).splitlines() if re.match(r"\+(?!\+)", line)]


def settle(page: Page) -> None:
    expect(page.locator("[aria-busy=false]")).to_have_count(1)


def double_click_slowly(page: Page) -> None:
    """The page is drawn again between the two clicks, so the second is on the next mask's button."""
    page.get_by_label("Remove the mask of e").click()
    expect(page.get_by_role("group", name="Mask of e")).to_have_count(0)
    page.get_by_label("Remove the mask of f").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert added_lines(page) == ["mask = [{ columns = ['f'], with = 'partial' }]"]


def remove_chips_over_a_slow_link(page: Page) -> None:
    held: list[Route] = []
    page.route("**/api/playground", lambda route: held.append(route))
    for label in ["a from keep", "b from keep", "b from keep", "c from omit", "d from omit"]:
        page.get_by_label(f"Remove {label}").click()
    expect(page.locator(".chip[data-leaving]")).to_have_count(4)
    assert len(held) == 1
    held[0].continue_()
    page.unroute("**/api/playground")
    assert added_lines(page)[0] == "keep = ['id']"
    assert not any("omit" in line for line in added_lines(page))


def reload_and_undo(page: Page) -> None:
    diff = downloaded(page)
    page.reload()
    settle(page)
    assert downloaded(page) == diff

    page.get_by_role("button", name="Discard edits").click()
    expect(card(page, "Diff")).to_contain_text("No edits yet.")
    page.get_by_role("button", name="Undo").click()
    assert downloaded(page) == diff
    page.get_by_role("button", name="Undo").click()
    assert "omit = ['d']" in added_lines(page)
    page.get_by_role("button", name="Redo").click()
    assert downloaded(page) == diff


def edit_hastily(page: Page, token: str) -> None:
    enter(page, page.get_by_label("Token"), token)
    expect(page.get_by_role("heading", name="Streaming")).to_be_visible()
    go_to(page, "Playground")
    settle(page)
    double_click_slowly(page)
    remove_chips_over_a_slow_link(page)
    reload_and_undo(page)

    enter(page, page.get_by_label("options"), "{ keep_first = 3 }")
    assert "options = { keep_first = 3 } }]" in downloaded(page)

    page.get_by_role("button", name="TOML").click()
    editor = page.get_by_label("Rules as TOML")
    editor.fill(editor.input_value().replace("['id']", "['id]"))
    expect(card(page, "Preflight refuses")).to_contain_text("line 3a quote or a bracket")


def rule_new_column(page: Page, token: str) -> None:
    """`users` has a new column, and there is a new table."""
    enter(page, page.get_by_label("Token"), token)
    warning = page.get_by_role("listitem").filter(has_text='public.users."<b>Phone" is withheld')
    warning.get_by_role("link", name="Try rules").click()
    expect(card(page, "Passes, but holds data back")).to_contain_text("<b>Phone is withheld under")
    assert_fits_a_phone(page)
    page.get_by_role("button", name="Mask <b>Phone").click()
    expect(card(page, "Result").get_by_role("row", name="Phone")).to_contain_text("***MASKED***")

    page.get_by_label("Source table").select_option('public."it\'s"')
    page.get_by_role("button", name="Keep id").click()
    expect(card(page, "Preflight passes").get_by_role("listitem")).to_contain_text(
        ["is no longer left out", "is no longer withheld"]
    )
    steps = page.get_by_label("Steps to apply the diff").get_by_role("listitem")
    expect(steps).to_contain_text(["patch -p1", "walmask check", "kill -HUP"])
    expect(page.locator("main b")).to_have_count(0)
    assert_fits_a_phone(page)


def open_mask(page: Page, mask: str, column: str) -> None:
    go_to(page, "Plugins")
    page.get_by_role("link", name=f"Try {mask}", exact=True).click()
    expect(page.get_by_label("Column", exact=True)).to_have_value(column)
    assert_fits_a_phone(page)
    page.get_by_role("button", name="Apply").click()


def try_masks(page: Page, token: str) -> None:
    enter(page, page.get_by_label("Token"), token)
    go_to(page, "Plugins")
    for mask, cells in {
        "own.note": ["any type", "text", "wordsdigitsmarker"],
        "date_shift": ["date, timestamp, timestamptz", "^the same type$", "days = 30"],
        "bucket": ["integers, numeric, floats, money", "width = 10"],
        "regex": ["text", "text", r"pattern \(required\)replace"],
    }.items():
        row = page.get_by_role("row").filter(has=page.get_by_text(mask, exact=True))
        expect(row.get_by_role("cell")).to_contain_text([re.compile(cell) for cell in cells])
    assert_fits_a_phone(page)

    email = card(page, "Result").get_by_role("row", name="email")
    for mask, reason in [("faulty.panic", "it panicked"), ("faulty.spin", "its timeout_ms of 500")]:
        open_mask(page, mask, "email")
        page.get_by_label("Input for email").fill("poison")
        expect(card(page, "Result").get_by_role("alert")).to_contain_text(reason)
        page.get_by_label("Input for email").fill("harmless")
        expect(email).to_contain_text(f"8{mask}")

    open_mask(page, "date_trunc", "day")
    expect(card(page, "Result").get_by_role("row", name="day")).to_contain_text("1985-06-01")
    expect(card(page, "Diff")).to_contain_text("walmask resync public.users public.visits")
    assert_fits_a_phone(page)
