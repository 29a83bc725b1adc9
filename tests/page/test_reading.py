"""What a trader reads on the page, on a phone and on a laptop."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from nextbar.bars import Bars
from nextbar.clock import iso
from nextbar.ingest.closing import PATIENCE_SECONDS
from nextbar.timeframes import HOUR
from tests.page.steps import (
    candles,
    expect_an_opinion,
    expect_no_opinion,
    follow,
    middle,
    numbers,
    poll,
)
from tests.support.running import eventually

WIDTHS = (390, 1280)

# The texts that overlap another, or reach past their card or a box that clips them.
CLASHES = """() => {
  const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  const texts = [], range = new Range();
  for (let node; (node = walker.nextNode()); ) {
    if (!node.data.trim() || !node.parentElement.checkVisibility()) continue;
    range.selectNode(node);
    const frame = node.parentElement.closest("td, #chart, .card").getBoundingClientRect();
    const list = node.parentElement.closest(".scroll")?.getBoundingClientRect() ?? frame;
    const right = Math.min(frame.right, list.right);
    for (const box of range.getClientRects()) texts.push({ node, box, right });
  }
  const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 &&
    Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
  return texts
    .filter((a) => a.box.right > a.right + 1 || texts.some((b) => a !== b && meet(a.box, b.box)))
    .map(({ node }) => node.data);
}"""


@pytest.fixture
def show(served, visit):
    """Opens a series. Each test has the watchlist to itself."""
    yield lambda name: visit(served, name)
    for symbol, timeframe in list(served.service.feeds):
        served.service.remove_series(symbol, timeframe)


def at_each_width(page, widths=WIDTHS):
    for width in widths:
        page.set_viewport_size({"width": width, "height": 800})
        drawn = "document.querySelector('#chart > svg')?.clientWidth === chart.clientWidth"
        eventually(lambda drawn=drawn: page.evaluate(f"scrollTo(0, 0), {drawn}"), 20)
        yield width


def correct(served, symbol, bars, n, factor):
    values = bars.values[n : n + 1].copy()
    values[0, 3] = close = round(values[0, 3] * factor, 2)
    values[0, 1:3] = max(values[0, 1], close), min(values[0, 2], close)
    served.push(Bars(bars.time[n : n + 1], values), symbol).raise_for_status()
    return close


def test_figures_and_candles_follow_a_correction(served, show):
    bars = follow(served, "FIXED", 500)
    page = show("FIXED/1h")
    expect_an_opinion(page)
    close = correct(served, "FIXED", bars, 499, 0.998)
    poll(page)
    for _ in at_each_width(page):
        for shown in ("#title .close b", "#watchlist td >> nth=0"):
            expect(page.locator(shown)).to_have_text(f"{close:.2f}")
        expect(page.locator("#caveats")).to_contain_text(f"corrected from {bars.close[-1]:.2f}")
        true = [100 * (price / close - 1) for price in numbers(page.locator("#levels td b"))]
        assert numbers(page.locator("#levels td small")) == pytest.approx(true, abs=0.0051)
    expect(page.locator(".tag.last")).to_have_text(f"{close:.2f}")

    chart = page.locator("#chart")
    eventually(lambda: chart.press("PageUp") or candles(page)[0] == iso(bars.time[0]), 20)
    for _ in at_each_width(page):
        n = len(candles(page)) - 1
        close = correct(served, "FIXED", bars, n, 1.006)
        poll(page)
        expect(page.locator("#readout dd").nth(4)).to_have_text(f"{close:.2f}")


def test_a_series_waits_for_its_next_bar_until_that_is_overdue(served, show):
    follow(served, "WAITS", 60)
    page = show("WAITS/1h")
    expect_an_opinion(page)
    served.service.clock.now += HOUR
    poll(page)
    for _ in at_each_width(page):
        for where in ("#title", "#watchlist"):
            expect(page.locator(where)).to_contain_text("Waiting for the next bar")
        expect_no_opinion(page)
        expect(page.locator("#attention")).to_be_hidden()
        expect(page.locator("#troubles")).to_be_empty()
    served.service.clock.now += PATIENCE_SECONDS
    poll(page)
    for _ in at_each_width(page):
        expect(page.locator("#attention")).to_be_visible()
        expect(page.locator("#troubles")).to_contain_text("Check the program that sends its bars")


def test_a_signal_shows_at_once_and_the_wheel_scrolls_past_the_chart(served, show):
    for symbol in ("UP", "DOWN", "FLAT"):
        follow(served, symbol)
    for symbol, signal in (("UP", 1), ("DOWN", -1)):
        row = served.service.cache.get(served.service.feeds[symbol, "1h"])
        forecast = replace(row.forecast, signal=signal, reason="edge")
        served.service.cache.keep(type(row)(row.feed, forecast))
    page = show("UP/1h?horizon=20")
    expect_an_opinion(page)
    for _ in at_each_width(page):
        expect(page.locator("#title").get_by_text("long signal")).to_be_in_viewport()
        expect(page.get_by_role("button", name="2 signals")).to_be_in_viewport()
        expect(page.locator("[data-key='DOWN/1h'] .badge")).to_have_text("▼ short signal")
        before = candles(page)
        page.mouse.move(*middle(page.locator("#chart")))
        page.mouse.wheel(0, 200)
        eventually(lambda: page.evaluate("scrollY") == 200, 20)
        assert candles(page) == before
    page.locator("#signals").click()
    expect(page.locator("#watchlist a")).to_have_count(2)
    served.service.clock.now += HOUR
    poll(page)
    expect(page.locator(".badge:has-text('signal')")).to_have_count(0)


def test_long_prices_are_whole_and_apart(served, show):
    prices = {"BTC/USDT": "104,966.27", "1000PEPE/USDT": "0.00001587", "BTC/TRY": "4,104,966.01"}
    last = follow(served, "PLAIN", decimals=12).close[-1]
    for symbol, price in prices.items():
        scale, decimals = float(price.replace(",", "")) / last, len(price.split(".")[1])
        follow(served, symbol, scale=scale, decimals=decimals)
    page = show("PLAIN/1h")
    for symbol, price in prices.items():
        expect(page.locator(f"[data-key='{symbol}/1h'] td").first).to_contain_text(price)
        page.get_by_role("link", name=symbol).click()
        expect(page.locator("#title .close b")).to_have_text(price)
        for width in at_each_width(page, (390, 641, 800, 1153, 1280)):
            assert page.evaluate(CLASHES) == [], width
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_link_holds_the_choices_and_none_is_changed_silently(served, show):
    follow(served, "FAR", horizons=[1, 20, 500])
    follow(served, "NEAR", horizons=[1, 5])
    page = show("FAR/1h")
    choices = {"horizon": "20", "stop": "0.01", "target": "0.4"}
    for name, value in choices.items():
        page.locator(f"#{name}").select_option(value)
    expect(page).to_have_url(f"{served.url}/#FAR/1h?horizon=20&stop=0.01&target=0.4")
    page.evaluate("localStorage.clear()")
    page.reload()
    for _ in at_each_width(page):
        for name, value in choices.items():
            expect(page.locator(f"#{name}")).to_have_value(value)
        expect(page.locator(".cone text").last).to_have_text("+20")
        page.get_by_role("link", name="NEAR").click()
        expect(page.locator("#caveats")).to_contain_text("no 20-bar forecast")
        expect(page.locator("#watchlist-note")).to_contain_text("within 20 bars")
        page.get_by_role("link", name="FAR").click()
    page.goto(f"{served.url}/#FAR/1h?horizon=1&stop=7")
    expect(page.locator("#caveats")).to_contain_text("“7”, is not one of the choices")
    for _ in at_each_width(page):
        boxes = page.locator(".candle").evaluate_all(
            "all => all.map(one => one.getBoundingClientRect()).flatMap(b => [b.top, b.bottom])"
        )
        assert np.ptp(boxes) > page.locator("#chart").bounding_box()["height"] / 3


def test_a_search_names_the_filter_that_hides_a_series(served, show):
    follow(served, "SOUND", 60)
    follow(served, "EMPTY", 0)
    page = show("SOUND/1h")
    expect_an_opinion(page)
    for _ in at_each_width(page):
        page.locator("#attention").click()
        page.get_by_label("Filter the watchlist").fill("sound")
        note = "Only series that need attention are listed. None matches “sound”."
        expect(page.locator("#watchlist-note")).to_have_text(note)
        page.get_by_role("button", name="Show all series").click()
        expect(page.locator("#watchlist a")).to_have_text(["SOUND 1h"])


def test_stops_that_miss_their_promise_get_a_warning(served, show):
    bars = follow(served, "WICKS", ahead=60)
    bars.values[400:, 2] = (bars.values[400:, 2] * np.exp(-0.01 * 1.07 ** np.arange(60))).round(2)
    for n in range(400, 460):
        served.push(bars[n : n + 1], "WICKS").raise_for_status()
    follow(served, "KEPT")
    live = served.http.get("/v1/series/WICKS/1h").json()["horizon_records"][0]["live"]
    promise = live["recent"]["promises"]["low_q05"]
    page = show("WICKS/1h?horizon=1")
    expect_an_opinion(page)
    for _ in at_each_width(page):
        expect(page.locator("#missed")).to_be_in_viewport()
        expect(page.locator("#missed")).to_contain_text(
            "Long 5% stops for 1 bar were touched too often: in {rate:.1%} of recent live forecasts"
            " (likely {low:.1%} to {high:.1%})".format(**promise)
        )
        expect(page.locator("#live .badge").first).to_have_text("too often")
        expect(page.locator("#live")).to_contain_text(f"held{live['overall']['coverage']:.1%}")
        expect(page.locator("#watchlist tr:has-text('stops missed') a")).to_have_text(["WICKS 1h"])
        expect(page.locator("#attention")).to_have_text("1 of 2 needs attention")
    page.get_by_role("link", name="KEPT").click()
    expect(page.locator("#title h2")).to_have_text("KEPT")
    expect(page.locator("#missed")).to_be_hidden()
