"""Uses the plugin editor as an author would. Its arguments are its URL, its token, and a new Rust plugin."""

import hashlib
import sys
from pathlib import Path

from chromium import watched_page
from console_page import card
from playwright.sync_api import Locator, Page, expect

PATIENCE_MS = 100_000
RESULT = 'format!("{prefix}{hex}")'
MARKUP = "<img src=x> in capitals"


def press(page: Page, name: str) -> None:
    page.get_by_role("button", name=name, exact=True).click()


def code(page: Page) -> Locator:
    return page.get_by_label("Code", exact=True)


def see_errors_at_their_lines(page: Page, source: Path, original: str) -> None:
    line = original[: original.index(RESULT)].count("\n") + 1
    code(page).fill(original.replace(RESULT, "let shout = ;"))
    expect(card(page, "Syntax")).to_contain_text("expected expression")
    expect(page.locator(".gutter mark")).to_have_text(str(line))
    assert source.read_text() == original

    code(page).fill(original.replace(RESULT, "hex.len()"))
    expect(card(page, "Syntax")).to_have_count(0)
    press(page, "Build")
    expect(card(page, "The build failed")).to_contain_text("mismatched types: expected String, found usize")
    expect(page.locator(".painted > .bad")).to_contain_text("hex.len()mismatched types")
    card(page, "The build failed").get_by_role("button", name=f"src/lib.rs:{line}").first.click()
    expect(code(page)).to_be_focused()


def mend_it_and_try_it(page: Page) -> None:
    """The line with the error is selected."""
    page.keyboard.press("Delete")
    page.keyboard.press("Tab")
    page.keyboard.type(f"{RESULT}.to_uppercase()")
    expect(page.locator(".gutter mark")).to_have_count(0)
    press(page, "Run cases")
    failed = card(page, "The cases fail")
    expect(failed).to_contain_text('gave "USER-17BE24C88A2781F1A3FA" for "Ada Lovelace"')
    failed.get_by_role("button", name="cases.toml:6").first.click()
    code(page).fill('[[tests]]\nmask = "example"\ncases = [{ input = "Ada", matches = "USER-.*" }]\n')
    page.keyboard.press("Control+Enter")
    expect(card(page, "The cases pass")).to_contain_text("1 of 1 cases, 1000 generated rows")

    page.get_by_label("Options").fill("prefx = 1")
    press(page, "Mask rows")
    expect(card(page, "Masking the rows failed")).to_contain_text("prefx")
    page.get_by_label("Options").fill('prefix = "<b>"')
    press(page, "Mask rows")
    expect(card(page, "Typed rows")).to_contain_text("<B>17BE24C88A2781F1A3FA")


def save_a_version(page: Page, folder: Path) -> None:
    page.get_by_label("Note").fill(MARKUP)
    press(page, "Save version")
    expect(page.get_by_role("status")).to_have_text("Saved as version 2")
    page.get_by_role("link", name="Versions").click()
    newest = card(page, "Versions").get_by_role("listitem").first
    expect(newest).to_contain_text(MARKUP)
    expect(newest).to_contain_text(hashlib.sha256((folder / "plugin.wasm").read_bytes()).hexdigest())
    expect(page.get_by_label("Diff of src/lib.rs").locator("ins")).to_have_text(
        f"+    {RESULT}.to_uppercase()"
    )
    expect(page.locator("main img, main b")).to_have_count(0)


def keep_edits_through_a_reload_and_a_change_on_disk(page: Page, source: Path) -> None:
    page.get_by_role("link", name="Code").click()
    press(page, "src/lib.rs")
    code(page).fill("// mine\n")
    page.once("dialog", lambda dialog: dialog.accept())
    page.reload()
    expect(code(page)).to_have_value("// mine\n")
    source.write_bytes(b"// theirs\r\n")
    expect(page.get_by_role("alert")).to_contain_text("src/lib.rs changed on disk")
    press(page, "Take what is on disk")
    expect(code(page)).to_have_value("// theirs\n")
    code(page).fill("// theirs\n// ours\n")
    page.keyboard.press("Control+s")
    expect(page.get_by_role("status")).to_have_text("Not saved as a version")
    assert source.read_bytes() == b"// theirs\r\n// ours\r\n"


def keep_mixed_line_ends(page: Page, source: Path) -> None:
    source.write_bytes(b"// a\r\n// b\n// c\r\n// d\n")
    expect(code(page)).to_have_value("// a\n// b\n// c\n// d\n")
    code(page).fill("// a\n// b\n// c\n// new\n// d\n")
    page.keyboard.press("Control+s")
    expect(page.get_by_title("Not written yet")).to_have_count(0)
    assert source.read_bytes() == b"// a\r\n// b\n// c\r\n// new\r\n// d\n"


def remove_one_file_with_a_double_click(page: Page, folder: Path) -> None:
    before = sorted(folder.rglob("*.rs"))
    page.get_by_label("Path of a new file").fill("src/extra.rs")
    press(page, "Add")
    tab = page.get_by_role("button", name="src/extra.rs", exact=True)
    expect(tab).to_have_attribute("aria-pressed", "true")
    # The second click comes once the first has been carried out, and another file is open.
    remove = page.get_by_role("button", name="Remove this file")
    remove.click()
    expect(tab).to_have_count(0)
    remove.hover()
    expect(remove).to_be_enabled()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.get_by_label("Path of a new file").fill("after.txt")
    press(page, "Add")
    expect(page.get_by_role("button", name="after.txt", exact=True)).to_have_attribute("aria-pressed", "true")
    assert sorted(folder.rglob("*.rs")) == before


def restore_the_first_version(page: Page, source: Path, original: str) -> None:
    code(page).fill("// never written\n")
    page.get_by_role("link", name="Versions").click()
    press(page, "Version 1")
    press(page, "Changes since")
    expect(page.get_by_label("Diff of src/lib.rs")).to_contain_text("+// never written")
    press(page, "Restore")
    expect(page.get_by_role("status")).to_have_text("Saved as version 1")
    assert source.read_text() == original
    press(page, "Version 4")
    expect(page.get_by_label("Diff of src/lib.rs")).to_contain_text("-// never written")

    page.get_by_role("link", name="Code").click()
    expect(code(page)).to_have_value(original)
    press(page, "Run cases")
    expect(card(page, "The cases pass")).to_contain_text("2 passed, 0 failed")
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def main(url: str, token: str, folder: str) -> None:
    source = Path(folder, "src/lib.rs")
    original = source.read_text()
    with watched_page(PATIENCE_MS) as (page, complaints, requested):
        page.goto(f"{url}#token={token}")
        expect(code(page)).to_have_value(original)
        assert token not in page.url
        see_errors_at_their_lines(page, source, original)
        mend_it_and_try_it(page)
        save_a_version(page, Path(folder))
        keep_edits_through_a_reload_and_a_change_on_disk(page, source)
        restore_the_first_version(page, source, original)
        keep_mixed_line_ends(page, source)
        remove_one_file_with_a_double_click(page, Path(folder))

        assert complaints == [], complaints
        assert all(address.startswith(url) for address in requested), requested


if __name__ == "__main__":
    main(*sys.argv[1:])
