from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from nextbar.sources.simulated import simulated_bars
from tests.support.programs import program
from tests.support.running import TOKEN, pushed, serving, settings_for

BARS = simulated_bars(402)
MARKUP = "<img src=x>/USD"


@contextmanager
def browser_page(width):
    options = {"executable_path": program("chromium"), "args": ["--disable-background-networking"]}
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as browser:
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.set_default_timeout(30_000)
        expect.set_options(timeout=30_000)
        yield page


@pytest.mark.parametrize("width", [1300, 390])
def test_a_chosen_series_shows_each_new_forecast(tmp_path, clock, width):
    settings = settings_for(tmp_path, pushed("X"), pushed(MARKUP), pushed("IDLE"))
    with serving(settings, clock) as served, browser_page(width) as page:
        errors, addresses = [], []
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: addresses.append(request.url))
        served.push(BARS[:400], MARKUP)
        page.goto(served.url)
        page.get_by_text(MARKUP).click()
        expect(page.locator("#series h2")).to_have_text(MARKUP)
        expect(page.locator("#target")).to_have_text("Next bar: 2020-01-17 16:00 UTC")
        served.push(BARS[400:401], MARKUP)
        expect(page.locator("#target")).to_have_text("Next bar: 2020-01-17 17:00 UTC")
        expect(page.locator("svg .next")).to_have_count(3)
        expect(page.locator("#series")).to_contain_text("cannot learn this series' direction")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.get_by_text("IDLE").click()
        expect(page.locator("#series")).to_contain_text("0 of the 300 bars")
        assert errors == []
        assert all(address.startswith(served.url) for address in addresses)


def test_the_page_asks_for_the_token_and_keeps_it_out_of_addresses(tmp_path, clock):
    with (
        serving(settings_for(tmp_path, host="0.0.0.0"), clock) as served,
        browser_page(900) as page,
    ):
        addresses = []
        page.on("request", lambda request: addresses.append(request.url))
        page.goto(served.url)
        for token, shown in (("wrong", "#refused"), (TOKEN, "#watchlist a")):
            page.get_by_label("Token").fill(token)
            page.get_by_text("Continue").click()
            expect(page.locator(shown)).to_be_visible()
        assert not any(TOKEN in address for address in [*addresses, page.url])
