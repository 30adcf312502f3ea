"""Uses the console as a person would. Its arguments are a story, and the URL and token of a pipeline."""

import re
import sys

from chromium import watched_page
from console_edits import edit_hastily, rule_new_column, try_masks
from console_page import assert_fits_a_phone, card, downloaded, enter, go_to
from playwright.sync_api import Page, expect

PATIENCE_MS = 60_000
MARKUP_TABLE = "public.\"<script>document.title='run'</script>\""


def sign_in(page: Page, token: str) -> None:
    enter(page, page.get_by_label("Token"), "not-the-token")
    expect(page.get_by_role("alert")).to_have_text("That token was refused.")
    enter(page, page.get_by_label("Token"), token)
    expect(page.get_by_role("heading", name="Streaming")).to_be_visible()
    expect(page.get_by_role("figure").filter(has_text="Events a second")).to_contain_text("1 in all")
    go_to(page, "Plugins")
    expect(card(page, "demo")).to_contain_text(re.compile("[0-9a-f]{64}"))


def read_markup_as_text(page: Page) -> None:
    go_to(page, "Columns")
    expect(card(page, "public.users").get_by_role("row", name="email")).to_contain_text("Maskedhash")
    page.get_by_label("Search").fill("<SCRIPT>")
    expect(card(page, "public.users")).to_have_count(0)
    expect(card(page, MARKUP_TABLE).get_by_role("rowheader")).to_have_text("<img src=x>")
    expect(page.locator("main script, main img")).to_have_count(0)
    page.get_by_role("link", name="Try rules").click()
    expect(page.get_by_label("Source table")).to_have_value(MARKUP_TABLE)
    expect(card(page, "Result").get_by_role("rowheader")).to_contain_text("<img src=x>")
    expect(page.locator("main script, main img")).to_have_count(0)


def edit_as_a_table(page: Page) -> None:
    page.get_by_label("Source table").select_option("public.users")
    email = card(page, "Result").get_by_role("row", name="email")
    expect(email).to_contain_text(re.compile("[0-9a-f]{32}"))
    expect(page.get_by_role("heading", name="Preflight passes")).to_be_visible()

    mask = page.get_by_role("group", name="Mask of email")
    enter(page, mask.get_by_label("with"), "partial")
    enter(page, mask.get_by_label("options"), "keep_last = 3")
    page.get_by_label("Input for email").fill("<b>typed</b>")
    expect(email).to_contain_text("*********/b>")
    expect(page.get_by_role("heading", name="Passes after a resync")).to_be_visible()

    page.get_by_label("Remove plan from keep").click()
    expect(card(page, "Preflight refuses")).to_contain_text("public.users.plan has no rule")
    enter(page, page.get_by_label("Add to omit"), "plan")
    expect(card(page, "Result").get_by_role("row", name="plan")).to_contain_text("Omitted")

    added = [line for line in downloaded(page).splitlines() if line.startswith("+")]
    assert added == [
        "+++ b/config.toml",
        '+keep = ["id"]',
        '+mask = [{ columns = ["email"], with = "partial", options = { keep_last = 3 } }]'
        "  # joins with the CRM",
        '+omit = ["plan"]',
    ], added


def edit_as_toml(page: Page) -> None:
    page.get_by_role("button", name="TOML").click()
    editor = page.get_by_label("Rules as TOML")
    text = editor.input_value().replace(", options = { keep_last = 3 }", "")
    editor.fill(text.replace("partial", "demo.initial"))
    expect(card(page, "Preflight refuses")).to_contain_text("did you mean demo.initials?")
    page.get_by_role("button", name="line 5").click()
    expect(editor).to_be_focused()
    editor.fill(text.replace("partial", "demo.initials"))
    page.get_by_label("Input for email").fill("Ada Lovelace")
    expect(card(page, "Result").get_by_role("row", name="email")).to_contain_text("A. L.")

    page.get_by_role("button", name="Discard edits").click()
    expect(card(page, "Diff")).to_contain_text("No edits yet.")
    expect(editor).to_have_value(re.compile('with = "hash"'))


def take_the_diff_at_once(page: Page) -> None:
    """Each click follows the typing with no Enter and no pause."""
    editor = page.get_by_label("Rules as TOML")
    editor.fill(editor.input_value().replace("hash", "partial"))
    expect(card(page, "Diff")).to_contain_text("partial")
    editor.fill(editor.input_value().replace("partial", "email"))
    assert 'with = "email"' in downloaded(page)

    page.get_by_role("button", name="Table", exact=True).click()
    mask = page.get_by_role("group", name="Mask of email").get_by_label("with")
    mask.fill("redact")
    assert 'with = "redact"' in downloaded(page)

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    mask.fill("null")
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert 'with = "null"' in page.evaluate("navigator.clipboard.readText()")

    mask.fill("lorem")
    page.get_by_role("button", name="Discard edits").click()
    expect(card(page, "Diff")).to_contain_text("No edits yet.")


def edit_what_leaves_of_json(page: Page) -> None:
    go_to(page, "Columns")
    page.get_by_label("Search").fill("")
    page.get_by_role("button", name="Kept").click()
    rows = card(page, "public.profiles").get_by_role("row", name="Partly raw")
    expect(rows).to_contain_text(["keep $.name; redact the rest", "hash when id > 0"])

    page.get_by_role("link", name="Try rules on public.profiles").click()
    entry = page.get_by_role("group", name="Mask of doc")
    result = card(page, "Result").get_by_role("row", name="doc")
    expect(result).to_contain_text('{"name": "Ada Lovelace", "email": "***MASKED***"}')
    entry.get_by_text("More: keep_paths, rest").click()
    enter(page, entry.get_by_label("Add to keep_paths"), "$.plan")
    expect(entry.get_by_label("rest", exact=True)).to_have_value("redact")
    entry.get_by_label("rest", exact=True).select_option("omit")
    assert 'keep_paths = ["$.name", "$.plan"], rest = "omit"' in downloaded(page)
    expect(result).to_contain_text('{"name": "Ada Lovelace"}')


def edit_rules(page: Page, token: str) -> None:
    sign_in(page, token)
    read_markup_as_text(page)
    edit_as_a_table(page)
    edit_as_toml(page)
    take_the_diff_at_once(page)
    edit_what_leaves_of_json(page)


def watch_backfills(page: Page, token: str) -> None:
    """Of 30 tables none is done yet, and the sink `staging` is down."""
    enter(page, page.get_by_label("Token"), token)
    expect(page.get_by_role("heading", name="Degraded")).to_be_visible()
    sinks, backfills = card(page, "Sinks"), card(page, "Backfills")
    expect(sinks.get_by_role("row", name="lake")).to_contain_text("Up")
    expect(sinks.get_by_role("row", name="staging")).to_contain_text(
        re.compile(r"Set aside for \d+ \w+: target-unreachable")
    )
    expect(backfills.get_by_role("row").nth(1)).to_contain_text(
        re.compile(r"First copy to lakeLoading about .+ left[\d,]+ of about 5,000 rows \d+%")
    )
    expect(backfills).to_contain_text("and 22 more")
    backfills.get_by_role("button", name="Show more").click()
    expect(backfills.get_by_role("rowheader")).to_have_count(30)
    expect(backfills.get_by_role("row").last).to_contain_text("Pending waits for a free turn")

    assert_fits_a_phone(page)


def choose_sinks(page: Page, token: str) -> None:
    """`lake` and `twin` get all rows, and `partner` a subset."""
    enter(page, page.get_by_label("Token"), token)
    sinks = page.get_by_role("group", name="Sink", exact=True)
    expect(sinks.get_by_role("button")).to_have_text(["lake, twin", "partner"])
    sinks.get_by_role("button", name="partner").click()
    expect(card(page, "Coverage")).to_contain_text("2 narrowed, 1 whole")

    go_to(page, "Columns")
    expect(card(page, "public.notes")).to_contain_text("public.notes(user_id) to public.users(id)")
    expect(card(page, "public.plans")).to_contain_text("all its rows are delivered")
    email = card(page, "public.users").get_by_role("row", name="email")
    expect(email).to_contain_text("Omitted")
    sinks.get_by_role("button", name="lake").click()
    expect(email).to_contain_text("Masked")

    page.get_by_role("link", name="Try rules on public.users").click()
    email = card(page, "Result").get_by_role("row", name="email")
    expect(email).to_contain_text(re.compile("[0-9a-f]{32}"))
    enter(page, page.get_by_label("Add to sinks").last, "twin")
    expect(sinks.get_by_role("button")).to_have_text(["lake", "twin", "partner"])
    expect(card(page, "Passes after a resync")).to_contain_text("for twin")
    sinks.get_by_role("button", name="twin").click()
    expect(email).to_contain_text("Omitted")
    page.get_by_label("cascade", exact=True).select_option("")
    assert "-cascade = true" in downloaded(page)

    assert_fits_a_phone(page)


def watch_sinks(page: Page, token: str) -> None:
    """Three rows have changed, and their table is locked in `staging`."""
    enter(page, page.get_by_label("Token"), token)
    sinks = card(page, "Sinks")
    for name in ["bus kafka", "lake file"]:
        cells = sinks.get_by_role("row", name=name).get_by_role("cell")
        expect(cells).to_have_text(["Up", re.compile(r"\d \w?B$"), "3", re.compile(r"\d m?s$")])
    expect(card(page, "Waiting")).to_contain_text("Sink staging has been at one write for")
    expect(sinks.get_by_role("row", name="staging")).to_contain_text(re.compile(r"Waiting for \d+ s"))
    assert_fits_a_phone(page)


STORIES = {
    "edit-rules": edit_rules,
    "edit-hastily": edit_hastily,
    "rule-new-column": rule_new_column,
    "try-masks": try_masks,
    "watch-backfills": watch_backfills,
    "watch-sinks": watch_sinks,
    "choose-sinks": choose_sinks,
}


def main(story: str, url: str, token: str) -> None:
    with watched_page(PATIENCE_MS) as (page, complaints, requested):
        page.goto(url)
        STORIES[story](page, token)

        # A reload leaves a job running, which the next one waits for.
        expected = re.compile(r"401 \(Unauthorized\)|429 \(Too Many Requests\)")
        assert [text for text in complaints if not expected.search(text)] == [], complaints
        assert all(address.startswith(url) for address in requested), requested


if __name__ == "__main__":
    main(*sys.argv[1:])
