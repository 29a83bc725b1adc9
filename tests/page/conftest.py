"""One browser and one service for each file of the page's tests."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.clock import ManualClock
from tests.support.programs import program
from tests.support.running import serving, settings_for


# Not for the session: Playwright keeps an event loop running, which other tests must not meet.
@pytest.fixture(scope="module")
def browser():
    options = {"executable_path": program("chromium"), "args": ["--disable-background-networking"]}
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as launched:
        yield launched


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    settings = settings_for(tmp_path_factory.mktemp("page")).model_copy(update={"series": ()})
    with serving(settings, ManualClock(0)) as running:
        yield running


@pytest.fixture
def visit(browser):
    """Opens tabs of one window. No script may fail, break the CSP or ask another address."""
    windows, faults = [], []

    def open_tab(service, name="", width=1400, **options):
        if not windows:
            windows.append(browser.new_context(viewport={"width": width, "height": 900}, **options))
            windows[0].clock.install()
        page = windows[0].new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        page.on("request", lambda r: r.url.startswith(service.url) or faults.append(r.url))
        page.goto(f"{service.url}/#{name}")
        return page

    yield open_tab
    for window in windows:
        window.close()
    assert faults == []
