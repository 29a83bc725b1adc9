"""Markets with their own or unknown hours, and coins' days, through the real yfinance."""

import numpy as np
import pytest
from yfinance.const import EQUITY_SCREENER_EQ_MAP, ETF_SCREENER_EQ_MAP, FUND_SCREENER_EQ_MAP

from nextbar.ingest.fetching.subscription import fetch_history
from nextbar.markets import Market, market_of
from nextbar.markets.expectation import has_stopped
from nextbar.sources.yahoo import YahooSource
from nextbar.sources.yahoo_exchanges import EXCHANGES
from nextbar.timeframes import DAY, HOUR, Timeframe
from tests.ingest.test_timing import assert_live_equals_history
from tests.support.clock import at
from tests.support.collecting import feed


def run_never_behind(rig, until):
    while rig.clock.now < at(until):
        rig.run_until(min(rig.clock.now + HOUR // 2, at(until)))
        assert not any(rig.collector.health(watch.feed).behind for watch in rig.watches)


@pytest.mark.parametrize(
    ("symbol", "reopened"),
    [
        ("^TNX", "03T15:00"),
        ("^VIX", "03T10:00"),
        ("ZC=F", "03T03:00"),
        ("LE=F", "03T16:00"),
        ("DX-Y.NYB", "03T03:00"),
        ("SAP.F", "03T09:00"),
        ("FPT.VN", "03T04:00"),
    ],
)
def test_a_weekend_costs_few_requests_and_the_next_bars_are_on_time(rig, yahoo, symbol, reopened):
    yahoo.listing(symbol).listed = at("2025-02-10T00:00Z")
    rig.clock.now = start = at("2025-03-01T00:00Z")
    rig.follow(bars := feed(symbol, "15m"))
    rig.restart("2025-03-01T01:00Z")
    before = yahoo.requests
    run_never_behind(rig, "2025-03-03T00:00Z")
    assert yahoo.requests - before <= 12
    run_never_behind(rig, f"2025-03-{reopened}:30Z")
    assert max(assert_live_equals_history(rig, bars, start)) <= yahoo.listing(symbol).delay + 900


@pytest.mark.parametrize("timeframe", ["15m", "1h", "1d"])
@pytest.mark.parametrize("symbol", ["^TNX", "^VIX", "ZC=F", "LE=F", "CL=F"])
def test_each_expected_bar_comes(yahoo, clock, symbol, timeframe):
    yahoo.listing(symbol).listed = at("2025-02-10T00:00Z")  # Presidents' Day is the 17th
    update = fetch_history(YahooSource(), symbol, Timeframe(timeframe), int(clock.now))
    times = update.bars.time
    expected = update.market.upcoming(times[:-1], Timeframe(timeframe), 1)[:, 0]
    np.testing.assert_array_equal(expected, times[1:])


def test_a_future_is_not_behind_over_a_us_holiday(rig):
    rig.clock.now = at("2025-02-15T12:00Z")
    rig.follow(days := feed("CL=F", "1d"))
    run_never_behind(rig, "2025-02-19T00:00Z")
    assert rig.store.stored[days].time[-2:].tolist() == [
        at(f"2025-02-{d}T00:00Z") for d in (14, 18)
    ]


def test_learned_hours_tell_a_holiday_from_a_feed_that_stops(rig, yahoo):
    rig.clock.now = at("2025-02-16T12:00Z")
    rig.follow(hours := feed("DX-Y.NYB", "1h"))
    run_never_behind(rig, "2025-02-18T04:00Z")
    yahoo.listing("DX-Y.NYB").delisted = at("2025-02-18T04:00Z")
    rig.run_until("2025-02-18T08:00Z")
    assert rig.collector.health(hours).behind


def test_a_session_that_ends_as_usual_has_not_stopped():
    times = np.arange(at("2025-02-03T00:00Z"), at("2025-03-01T00:00Z"), HOUR)
    times, market = times[times % DAY < 8 * HOUR], Market("Asia/Tokyo")
    assert not has_stopped(market, times, Timeframe.H1, int(times[-1]) + 3 * HOUR)
    assert has_stopped(market, times[:-3], Timeframe.H1, int(times[-1]))
    assert has_stopped(market, times, Timeframe.H1, int(times[-1]) + 11 * DAY)


def test_each_of_yfinances_exchanges_has_a_calendar_or_is_known_to_lack_one():
    maps = EQUITY_SCREENER_EQ_MAP, ETF_SCREENER_EQ_MAP, FUND_SCREENER_EQ_MAP
    codes = {code for each in maps for codes in each["exchange"].values() for code in codes if code}
    learned = "CAI CCS CSE DOH ENX EUX KUW MCX MDD NAE VSE YHD"
    assert " ".join(sorted(codes - set(EXCHANGES))) == learned
    for name in {exchange.daily_calendar for exchange in EXCHANGES.values()} - {None}:
        assert market_of(zone=None, calendar=name).calendar == name


def test_a_coins_day_is_on_time_and_never_revised_though_its_row_is_late(rig, yahoo):
    def late(table, interval):
        return table[table.index + DAY + 3 * HOUR <= rig.clock.now] if interval == "1d" else table

    listed = yahoo.listing("BTC-USD").listed = at("2020-01-01T00:00Z")
    yahoo.edit("BTC-USD", late)
    start = rig.clock.now
    rig.follow(days := feed("BTC-USD", "1d"))
    rig.run_until("2025-03-07T12:00Z")
    assert list(assert_live_equals_history(rig, days, start)) == [2, 2, 2]
    assert [len(update.bars) for update in rig.store.updates(days)[1:]] == [1, 1, 1]
    times = rig.store.stored[days].time
    assert times[0] <= listed
    assert set(np.diff(times)) == {DAY}
