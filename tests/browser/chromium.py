"""A page in Chromium, and what it did meanwhile."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Page, expect, sync_playwright


@contextmanager
def watched_page(patience_ms: int) -> Iterator[tuple[Page, list[str], list[str]]]:
    """Gives the page, the errors that it reports, and the addresses that it requests."""
    chromium = shutil.which("chromium")
    assert chromium, "install chromium, as `make test` does"
    expect.set_options(timeout=patience_ms)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )
        page = browser.new_page()
        page.set_default_timeout(patience_ms)
        complaints: list[str] = []
        requested: list[str] = []
        page.on("pageerror", lambda error: complaints.append(error.message))
        page.on(
            "console", lambda message: complaints.append(message.text) if message.type == "error" else None
        )
        page.on("request", lambda request: requested.append(request.url))
        yield page, complaints, requested
