"""A real browser."""

import pytest
from playwright.sync_api import sync_playwright

from tests.reports.pages.browsing import drawn
from tests.servers import program

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
]


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium", "your system's packages")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=FLAGS) as browser:
        yield browser


@pytest.fixture
def browse(browser):
    """Every page must work by itself, and without an error."""
    faults, pages = [], []

    def visit(path, choice="", width=1200, height=900, **options):
        pages.append(page := browser.new_page(viewport={"width": width, "height": height}, **options))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(str(fault)))
        page.on("request", lambda sent: sent.url.startswith(("data:", path.parent.as_uri())) or faults.append(sent.url))
        page.goto(f"{path.as_uri()}#{choice}")
        return drawn(page)

    yield visit
    for page in pages:
        page.close()
    assert faults == []
