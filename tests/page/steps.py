"""What the page's tests do and expect, again and again."""

import re

from playwright.sync_api import expect

from nextbar.bars import Bars
from nextbar.client import Client
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import HOUR
from tests.support.clock import at

DASH = "\N{EN DASH}"


def follow(served, symbol, count=400, *, ahead=0, scale=1, decimals=2, **settings):
    """Pushes `count` hours that end now or later. Returns them, and `ahead` more."""
    start = max(at("2020-01-01T00:00Z"), served.service.clock.now // HOUR * HOUR - count * HOUR)
    bars = simulated_bars(count + ahead, start=start)
    bars = Bars(bars.time, (bars.values * scale).round(decimals))
    served.service.add_series(symbol, "1h", {"source": "push", "calendar": "24/7"} | settings)
    if count:
        served.push(bars[:count], symbol).raise_for_status()
    return bars


def poll(page):
    page.clock.fast_forward(1500)


def latest(served, symbol, horizon=5):
    with Client(served.url) as client:
        return client.latest(symbol, "1h", horizon=horizon)


def numbers(locator):
    text = " ".join(locator.all_text_contents()).replace(",", "").replace("\N{MINUS SIGN}", "-")
    return [float(found) for found in re.findall(r"-?\d+\.?\d*", text)]


def candles(page):
    return page.locator(".candle").evaluate_all("all => all.map(one => one.dataset.time)")


def middle(locator):
    """Found and measured in one step, since each drawing replaces the chart's nodes."""
    box = locator.evaluate_all("([node]) => node.getBoundingClientRect().toJSON()")
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def expect_an_opinion(page):
    expect(page.locator(".cone")).to_have_count(1)
    expect(page.locator("#direction")).to_contain_text("Chance of a rise")


def expect_no_opinion(page):
    expect(page.locator("#levels b")).to_have_text([DASH] * 4)
    expect(page.locator("#figures dd")).to_have_text([DASH] * 3)
    expect(page.locator("#validity")).to_contain_text("No opinion")
    expect(page.locator("#direction p").first).to_have_text("No opinion.")
    expect(page.locator("#watchlist tr:has([aria-current]) td + td")).to_have_text([DASH] * 3)
    expect(
        page.locator(".cone, .tag, #title .badge.up, #title .badge:has-text('signal')")
    ).to_have_count(0)
    expect(page.locator("#direction")).not_to_contain_text("Chance of a rise")
