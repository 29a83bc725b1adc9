"""The page in real Chromium, against the real service. Each test has series of its own."""

import signal
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from playwright.sync_api import expect

from nextbar.bars import Bars
from nextbar.clock import iso
from nextbar.errors import NextbarError
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import DAY, HOUR, Timeframe
from tests.page.steps import (
    candles,
    expect_an_opinion,
    expect_no_opinion,
    follow,
    latest,
    middle,
    numbers,
    poll,
)
from tests.support.clock import at
from tests.support.market import as_csv
from tests.support.running import (
    TOKEN,
    eventually,
    pushed,
    serving,
    settings_for,
    started,
)

PHONE = {"width": 360, "has_touch": True}
MARKUP = "<img src=x>/USD"


def test_a_frozen_or_stopped_service_gets_a_notice_and_no_forecast(tmp_path, visit):
    as_csv(simulated_bars(310), tmp_path / "X.csv")
    with started(tmp_path, "demo", "X.csv", "--speed", 1) as demo:
        page = visit(demo, **PHONE)
        notice = page.locator("#notice")
        expect_an_opinion(page)  # its rows expired years ago by the browser's clock
        page.locator("#direction").scroll_into_view_if_needed()
        demo.process.send_signal(signal.SIGSTOP)
        try:
            page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 2)
            page.clock.run_for(25_000)
            expect(notice).to_be_in_viewport(ratio=1)
            expect(page.locator("#connection")).to_have_text("Offline")
            expect_no_opinion(page)
        finally:
            demo.process.send_signal(signal.SIGCONT)
        page.clock.resume()
        poll(page)
        expect_an_opinion(page)
        expect(notice).to_be_hidden()
        demo.process.kill()
        poll(page)
        expect(notice).to_contain_text("The service is not answering")
        expect_no_opinion(page)


def test_an_expired_forecast_is_no_opinion_until_the_next_bar(served, visit):
    bars = follow(served, "EXPIRES", ahead=1)
    page = visit(served, "EXPIRES/1h")
    expect_an_opinion(page)
    served.service.clock.now += HOUR
    poll(page)
    expect_no_opinion(page)
    page.reload()
    expect_no_opinion(page)
    served.push(bars[400:], "EXPIRES")
    poll(page)
    expect_an_opinion(page)


def test_an_address_opens_its_series_or_says_that_it_is_not_followed(served, visit):
    for symbol in ("BTC/USDT", MARKUP):
        follow(served, symbol, 5)
    page = visit(served, "BTC/USDT/1h")
    title = page.locator("#title h2")
    expect(title).to_have_text("BTC/USDT")
    page.get_by_role("link", name=MARKUP).click()
    expect(title).to_have_text(MARKUP)
    served.service.remove_series(MARKUP, "1h")
    poll(page)
    expect(title).to_have_text(f"{MARKUP}/1h is not followed")
    expect(page.locator("#details")).to_be_hidden()
    for name, shown in (("BTC%2FUSDT/1h", "BTC/USDT"), ("100%", "100% is not followed")):
        page.goto(f"{served.url}/#{name}")
        expect(title).to_have_text(shown)
    expect(page.locator("main img")).to_have_count(0)


def test_seven_tabs_all_get_the_next_bar(served, visit):
    bars = follow(served, "TABS", ahead=1)
    tabs = [visit(served, "TABS/1h", 500) for _ in range(7)]
    for page in tabs:
        expect_an_opinion(page)
    served.push(bars[400:], "TABS")
    for page in tabs:
        expect(page.locator(".candle").last).to_have_attribute("data-time", iso(bars.time[400]))
    assert served.service.listeners == 0


def test_trouble_far_down_a_long_watchlist_is_counted_and_listed(tmp_path, clock, visit):
    names = [f"S{n}" for n in range(300)]
    settings = settings_for(tmp_path, *(pushed(name, horizons=[1]) for name in names))
    with serving(settings, clock) as served:
        served.push(simulated_bars(300), "S0")
        row = served.service.cache.get(served.service.feeds["S0", "1h"])
        for name in names[1:294]:  # the same forecast, which saves training each
            served.service.cache.keep(type(row)(served.service.feeds[name, "1h"], row.forecast))
        page = visit(served)
        links, troubled = page.locator("#watchlist a"), [f"{name} 1h" for name in names[294:]]
        expect(links).to_have_count(100)
        page.get_by_role("button", name="6 of 300 need attention").click()
        expect(links).to_have_text(troubled)
        page.locator("#attention").click()
        page.get_by_role("button", name="Show more").click()
        expect(links).to_have_count(200)
        page.get_by_label("Filter the watchlist").fill("warming up")
        expect(links).to_have_text(troubled)

        served.service.reload(lambda: settings.model_copy(update={"port": 1}))
        page.clock.fast_forward(5000)
        expect(page.locator("#warnings")).to_contain_text("edit of the settings was refused")


def test_a_hidden_tab_asks_for_nothing_and_shows_nothing_old_as_current(served, visit):
    follow(served, "HIDDEN")
    page, asked = visit(served, "HIDDEN/1h"), []
    expect_an_opinion(page)
    page.evaluate("Object.defineProperty(document, 'hidden', {value: true, configurable: true})")
    page.clock.fast_forward(20_000)
    expect_no_opinion(page)
    page.on("request", lambda request: asked.append(request.url))
    page.clock.run_for(10_000)
    assert [url for url in asked if "healthz" in url] == []
    page.evaluate("delete document.hidden; document.dispatchEvent(new Event('visibilitychange'))")
    expect_an_opinion(page)


def test_hover_tap_and_keys_give_a_candles_values_and_its_band(served, visit):
    bars = follow(served, "POINT")
    rows = served.http.get("/v1/forecasts/POINT/1h/history").json()
    page = visit(served, "POINT/1h", has_touch=True)
    expect_an_opinion(page)

    def expect_values(n):
        band = (bars.close[n - 1] * np.exp(rows[n - 1][level]) for level in ("q10", "q90"))
        time = iso(bars.time[n])[:16].replace("T", " ")
        prices = [f"{price:.2f}" for price in bars.values[n, :4]]
        values = [f"{time} UTC", *prices, "{:.2f} to {:.2f}".format(*band)]
        expect(page.locator("#readout dd")).to_have_text(values)

    page.get_by_label("Target's chance").focus()
    for key in ("Tab", "ArrowLeft", "ArrowLeft"):
        page.keyboard.press(key)
    expect_values(-3)
    page.mouse.move(*middle(page.locator(".candle").nth(-10)))
    expect_values(-10)
    page.touchscreen.tap(*middle(page.locator(".candle").nth(-20)))
    expect_values(-20)
    labels = ["Bar", "Open", "High", "Low", "Close", "80% band forecast for its close"]
    expect(page.locator("#readout dt")).to_have_text(labels)


@pytest.mark.parametrize(
    ("timeframe", "zone"), [("1h", "UTC"), ("1d", "Pacific/Auckland"), ("1d", "America/New_York")]
)
def test_the_candle_after_a_gap_has_no_band(served, visit, timeframe, zone):
    symbol, frame = f"GAP {zone}", Timeframe(timeframe)
    start = max(at("2020-01-01T00:00Z"), served.service.clock.now // DAY * DAY - 330 * DAY)
    bars = simulated_bars(330, frame, start=start)
    keys = {"source": "push", "calendar": "24/7", "timezone": zone}
    served.service.add_series(symbol, timeframe, keys)
    kept = bars.without(int(bars.time[320]), int(bars.time[320]))
    served.push(kept, symbol, timeframe, delay=DAY // 2).raise_for_status()
    page = visit(served, f"{symbol}/{timeframe}")
    expect(page.locator(".candle").last).to_be_attached()
    bands = page.locator("rect.band").evaluate_all("all => all.map(one => one.dataset.time)")
    assert bands[-28:] == [iso(bars.time[n]) for n in range(300, 330) if n not in (320, 321)]


@pytest.mark.parametrize(("scale", "decimals"), [(0.011, 5), (1.2e-7, 8), (7123.45, 0)])
def test_prices_keep_their_precision_and_percentages_are_true(served, visit, scale, decimals):
    symbol = f"DECIMALS{decimals}"
    bars = follow(served, symbol, scale=scale, decimals=decimals)
    page = visit(served, f"{symbol}/1h", **PHONE)
    page.get_by_label("Hold for").select_option("20")
    page.get_by_label("Stop's chance").select_option("1%")
    close, stop = bars.close[-1], latest(served, symbol, 20).stop_price(0.01)
    expect(page.locator("#title .close b")).to_have_text(f"{close:,.{decimals}f}")
    listed = page.locator("#watchlist tr:has([aria-current]) td")
    expect(listed.nth(1)).to_have_text(f"{stop:,.{decimals}f}")
    true = [100 * (price / close - 1) for price in numbers(page.locator("#levels td b"))]
    assert numbers(page.locator("#levels td small")) == pytest.approx(true, abs=0.0051)
    edges = "all => all.map(one => one.getBoundingClientRect().right)"
    (chart,) = page.locator("#chart").evaluate_all(edges)
    assert max(page.locator("text.price").evaluate_all(edges)) <= chart
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_an_empty_push_series_and_an_old_file_say_what_to_do(tmp_path, clock, visit):
    clock.now = at("2024-01-01T00:00Z")
    path = as_csv(simulated_bars(310), tmp_path / "old.csv")
    old = {"symbol": "OLD", "source": "file", "path": path, "timeframes": ["1h"]}
    with serving(settings_for(tmp_path, pushed("EMPTY"), old), clock) as served:
        served.service.collector.poll()
        eventually(lambda: served.http.get("/v1/forecasts/OLD/1h").is_success)
        page = visit(served)
        troubles = page.locator("#troubles")
        expect(troubles).to_contain_text("0 of the 50 bars")
        expect(troubles).to_contain_text("Send at least 50 closed bars to POST /v1/bars/EMPTY/1h")
        page.get_by_role("link", name="OLD").click()
        expect(troubles).to_contain_text("What to do: Add newer bars to its file")


def test_the_right_token_is_accepted_after_a_wrong_one(tmp_path, clock, visit):
    with serving(settings_for(tmp_path, host="0.0.0.0"), clock) as served:
        page, addresses = visit(served), []
        page.on("request", lambda request: addresses.append(request.url))
        for token, shown in (("wrong", "#refused"), (TOKEN, "#watchlist a")):
            expect(page.get_by_label("Token")).to_be_focused()
            page.keyboard.insert_text(token)
            page.keyboard.press("Enter")
            expect(page.locator(shown)).to_be_visible()
        assert not any(TOKEN in address for address in [*addresses, page.url])


def test_a_selected_price_stays_selected_as_series_update(served, visit):
    now = follow(served, "SELECTED").time[-1]
    other = simulated_bars(400, start=int(now) - 399 * HOUR)
    other = Bars(other.time, other.values.round(2))
    follow(served, "OTHER", 0)
    served.push(other[:398], "OTHER")
    page = visit(served, "SELECTED/1h")
    expect_an_opinion(page)
    for n, where in enumerate(["#levels b", "#watchlist tr:has([aria-current]) td"]):
        price = page.locator(where).first
        price.select_text()
        served.push(other[398 + n : 399 + n], "OTHER")
        poll(page)
        expect(page.locator("[data-key='OTHER/1h'] td").first).to_have_text(
            f"{other.close[398 + n]:.2f}"
        )
        assert page.evaluate("getSelection().toString()").strip() == price.text_content()


def test_stops_and_targets_are_those_of_the_python_client(served, visit):
    follow(served, "LEVELS", scale=1e4)
    page = visit(served, "LEVELS/1h")
    for horizon, stop, target in ((1, 2, 50), (5, 5, 25), (20, 15, 40)):
        page.get_by_label("Hold for").select_option(str(horizon))
        page.get_by_label("Stop's chance").select_option(f"{stop}%")
        page.get_by_label("Target's chance").select_option(f"{target}%")
        row = latest(served, "LEVELS", horizon)
        prices = [
            f"{price:,.2f}"
            for side in ("long", "short")
            for price in (row.stop_price(stop / 100, side), row.target_price(target / 100, side))
        ]
        expect(page.locator("#levels b")).to_have_text(prices)
        expect(page.locator(".tag:not(.last)")).to_have_text(prices[::2])
        expect(page.locator(".cone circle")).to_have_count(2 * (1, 5, 20).index(horizon) + 2)

    sent = served.http.get("/v1/forecasts/LEVELS/1h?horizon=20").json()
    gap = {"low_q50": 0.002, "low_q25": 0.001}  # the next bar is expected to open far up
    touch = "async a => (await import('/static/levels.js')).touchPrice(...a)"
    for change, chance in product(({}, gap), (0.01, 0.02, 0.1, 0.2, 0.3, 0.5)):
        try:
            wanted = pytest.approx(replace(row, **change).stop_price(chance), rel=1e-12)
        except NextbarError:
            wanted = None
        assert page.evaluate(touch, [sent | change, chance, -1]) == wanted


def test_the_chart_zooms_and_pans_back_to_the_first_bar(served, visit):
    bars = follow(served, "PAN", 700, ahead=1)
    page = visit(served, "PAN/1h", has_touch=True)
    expect_an_opinion(page)
    chart, touch = page.locator("#chart"), page.context.new_cdp_session(page)
    x, y = middle(chart)

    def after(act):
        before = candles(page)
        act()
        eventually(lambda: candles(page) != before, 20)
        return before, candles(page)

    def drag():
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x + 100, y)
        page.mouse.up()

    def fingers(*paths):
        for kind, step in (("touchStart", 0), ("touchMove", 1), ("touchEnd", None)):
            points = [] if step is None else [{"x": x + path[step], "y": y} for path in paths]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    earlier, zoom_out = (page.get_by_role("button", name=name) for name in ("Earlier", "Zoom out"))
    for pan in (drag, lambda: fingers((0, 150)), lambda: chart.press("PageUp"), earlier.click):
        before, now = after(pan)
        assert now[0] < before[0]
    page.mouse.move(x, y)

    def wheel():
        page.keyboard.down("Control")
        page.mouse.wheel(0, 200)
        page.keyboard.up("Control")

    def pinch():
        fingers((-150, -100), (150, 100))

    for zoom in (wheel, pinch, lambda: chart.press("-"), zoom_out.click):
        before, now = after(zoom)
        assert len(now) > len(before)
    eventually(lambda: chart.press("PageUp") or candles(page)[0] == iso(bars.time[0]), 20)
    assert candles(page) == [iso(time) for time in bars.time[: len(candles(page))]]
    expect(page.locator("rect.band").first).to_have_attribute("data-time", iso(bars.time[50]))

    served.push(bars[700:], "PAN")
    poll(page)
    expect(page.locator("#title .close b")).to_have_text(f"{bars.close[700]:.2f}")
    assert candles(page)[0] == iso(bars.time[0])
    page.get_by_role("button", name="Latest").click()
    expect(page.locator(".candle").last).to_have_attribute("data-time", iso(bars.time[700]))


def test_the_watchlist_sorts_with_missing_prices_last(served, visit):
    for symbol, count, scale in (("SORT-A", 300, 2), ("SORT-B", 0, 1), ("SORT-C", 300, 0.5)):
        follow(served, symbol, count, scale=scale)
    page = visit(served, "SORT-A/1h")
    page.get_by_label("Filter the watchlist").fill("sort-")
    for column, order in (("Long stop", "CAB"), ("Long stop", "ACB"), ("Series", "ABC")):
        page.get_by_role("button", name=column).press("Enter")
        expect(page.locator("#watchlist a")).to_have_text([f"SORT-{x} 1h" for x in order])


def test_the_record_keeps_live_and_replay_apart_with_counts(served, visit):
    bars = follow(served, "RECORD", 900, ahead=8)
    for n in range(900, 908):
        served.push(bars[n : n + 1], "RECORD")
    record = served.http.get("/v1/series/RECORD/1h").json()["horizon_records"][1]
    page = visit(served, "RECORD/1h")
    for origin in ("live", "replay"):
        scores, book = record[origin]["overall"], page.locator(f"#{origin}")
        expect(book).to_contain_text(f"{scores['bars']} forecasts scored")
        rates = [scores["touch_rates"][level] for level in ("low_q25", "high_q75")]
        cells = [f"{rate:.1%} ({rate * scores['bars']:.0f})" for rate in rates]
        expect(book.locator("tr").nth(4).locator("th, td")).to_have_text(["25%", *cells])
        assert ("too few to judge" in book.text_content()) == (origin == "live")
        ratio = scores["stop_loss_ratio"]
        words = f"{abs(1 - ratio):.1%} {'lower' if ratio < 1 else 'higher'} than ATR's"
        expect(book.locator("dd").first).to_have_text(words)
        expect(book).to_contain_text(f"The 80% band held{scores['coverage']:.1%}")


# Each visible text, its colour, and the colour of all that is painted behind it.
COLOURS = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const paint = (colour) => {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    return [...canvas.getImageData(0, 0, 1, 1).data].slice(0, 3);
  };
  const behind = (node) => {
    if (node.parentElement) behind(node.parentElement);
    const style = getComputedStyle(node.matches(".tag") ? node.firstChild : node);
    return paint(node.matches(".tag") ? style.fill : style.backgroundColor);
  };
  const hasText = (node) => [...node.childNodes].some((child) => child.data?.trim());
  return [...document.querySelectorAll("body *")]
    .filter((node) => node.checkVisibility() && (hasText(node) || node.matches("select")))
    .map((node) => {
      const style = getComputedStyle(node);
      const colour = node.matches("text") ? style.fill : style.color;
      return [node.textContent, behind(node), paint(colour)];
    });
}"""


def contrast(*colours):
    """WCAG 2's ratio."""
    shares = np.array(colours) / 255
    linear = np.where(shares <= 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4)
    darker, lighter = sorted(linear @ [0.2126, 0.7152, 0.0722])
    return (lighter + 0.05) / (darker + 0.05)


def test_all_text_has_the_contrast_of_wcag_aa_in_both_themes(served, visit):
    follow(served, "CONTRAST", 500)
    follow(served, "IDLE", 0)
    page = visit(served, "CONTRAST/1h")
    expect_an_opinion(page)

    def check():
        for theme in ("light", "dark"):
            page.emulate_media(color_scheme=theme)
            texts = page.evaluate(COLOURS)
            assert len(texts) > 30
            assert [text for text, *colours in texts if contrast(*colours) < 4.5] == []

    check()
    page.locator("#attention").click()
    page.get_by_role("link", name="IDLE").click()
    expect(page.locator("#troubles")).to_contain_text("What to do")
    check()
    page.locator("#attention").click()
    page.context.set_offline(True)
    poll(page)
    expect(page.locator("#notice")).to_be_visible()
    check()
