"""What is fetched when, through the real yfinance."""

import numpy as np
import pytest

from nextbar.ingest.fetching.grouping import Watch
from nextbar.ingest.fetching.subscription import fetch_history
from nextbar.markets import Market
from nextbar.sources.yahoo import YahooSource
from tests.support.clock import ManualClock, at
from tests.support.collecting import feed


def assert_live_equals_history(rig, feed, since):
    """Each bar as it was first stored, so that a forming one would show. Gives their lags."""
    update = fetch_history(YahooSource(), feed.symbol, feed.timeframe, int(rig.clock.now))
    later, market = update.bars, update.market
    live = {time: first for time, first in rig.store.first[feed].items() if first[0] > since}
    later = later[later.time >= min(live)]
    assert list(live) == later.time.tolist()
    np.testing.assert_array_equal([row for _, row in live.values()], later.values)
    return [when for when, _ in live.values()] - market.close_times(later.time, feed.timeframe)


@pytest.mark.parametrize(
    ("symbol", "timeframes", "start", "end", "lags"),
    [
        ("AAPL", "15m 30m 1h 4h 1d 1wk", "2025-03-07T19:07", "2025-03-10T14:40", {2}),
        ("AAPL", "1m 2m 5m 10m", "2025-11-28T17:51", "2025-12-01T14:36:30", {2}),
        ("VOD.L", "1h 4h 1d 1wk", "2025-04-17T13:07", "2025-04-22T09:30", {902, 2402}),
        ("7203.T", "1h 4h 1d", "2025-03-04T00:07", "2025-03-04T09:00", {1202, 2402}),
        ("BZ=F", "4h 1d", "2025-03-07T14:07", "2025-03-10T04:30", {602, 1862}),
        ("EURUSD=X", "15m 1d", "2025-03-07T21:07", "2025-03-09T21:50", {2, 102}),
        ("BTC-USD", "1m 5m 1d", "2025-03-08T23:56:30", "2025-03-09T00:05:30", {2}),
    ],
)
def test_bars_come_just_after_they_are_complete_and_equal_later_history(
    rig, symbol, timeframes, start, end, lags
):
    feeds = [feed(symbol, timeframe) for timeframe in timeframes.split()]
    rig.clock.now = start = at(start + "Z")
    rig.follow(*feeds)
    rig.run_until(end + "Z")
    for each in feeds:
        assert set(assert_live_equals_history(rig, each, start)) <= lags
        assert not rig.collector.health(each).behind


def test_one_request_a_bar_serves_all_timeframes_and_inputs_of_a_symbol(rig, yahoo):
    spy = [feed("SPY", timeframe) for timeframe in ("5m", "10m", "30m", "1h", "4h")]
    rig.follow(*spy, Watch(feed("X", "5m", "push"), inputs=(spy[0],)))
    assert len(rig.store.stored[spy[3]]) > 800  # three times what 5m bars reach back to
    before = yahoo.requests
    rig.run_until("2025-03-04T16:01Z")
    assert yahoo.requests - before == 12
    assert rig.store.stored[spy[3]].time[-1] == at("2025-03-04T14:30Z")


def test_coarse_bars_are_fetched_where_the_fine_ones_do_not_add_up_to_them(rig, yahoo):
    yahoo.edit("SPY", lambda table, interval: table * [1, 1, 1, 1, 2 if interval == "1h" else 1])
    rig.follow(feed("SPY", "15m"), hourly := feed("SPY", "1h"))
    rig.run_until("2025-03-04T16:40Z")
    assert yahoo.charts["SPY", "1h"] == 3
    assert_live_equals_history(rig, hourly, at("2025-03-04T15:01Z"))


def test_a_closed_market_is_not_polled_even_by_a_restart(rig, yahoo):
    rig.clock.now = at("2025-04-17T21:00Z")
    rig.follow(minutes := feed("AAPL", "5m"), feed("AAPL", "1d"))
    before = yahoo.requests
    rig.run_until("2025-04-19T12:00Z")
    rig.restart("2025-04-19T12:00Z")
    assert not rig.collector.health(minutes).behind
    assert rig.collector.next_due() == at("2025-04-21T13:35:02Z")
    assert yahoo.requests == before


def test_a_late_bar_is_retried_and_holds_back_the_coarse_bar_that_it_ends(rig, yahoo):
    rig.follow(fine := feed("AAPL", "5m"), coarse := feed("AAPL", "10m"))
    yahoo.omit("AAPL", at("2025-03-04T15:05Z"))
    rig.run_until("2025-03-04T15:11Z")
    assert rig.store.stored[coarse].time[-1] == at("2025-03-04T14:50Z")
    yahoo.heal()
    rig.run_until("2025-03-04T15:12Z")
    assert list(assert_live_equals_history(rig, fine, at("2025-03-04T15:01Z"))) == [2, 62]
    assert list(assert_live_equals_history(rig, coarse, at("2025-03-04T15:01Z"))) == [62]


def test_an_unexpected_delay_is_learned_and_lets_no_incomplete_bar_through(rig, yahoo):
    yahoo.listing("AAPL").delay = 900
    rig.follow(fast := feed("AAPL", "5m"), slow := feed("AAPL", "4h"))
    rig.run_until("2025-03-04T15:41Z")
    before = yahoo.requests
    rig.run_until("2025-03-04T16:01Z")
    assert yahoo.requests - before == 4
    assert set(assert_live_equals_history(rig, fast, at("2025-03-04T15:01Z"))) == {902}
    health = rig.collector.health(fast)
    assert (health.delay_seconds, health.behind) == (900, False)
    assert "15 minutes after they close, so 5m forecasts have expired" in health.notes[0]
    assert rig.collector.health(slow).notes == ()


def test_a_bar_after_which_nothing_trades_is_still_stored(rig, yahoo):
    rig.follow(quiet := feed("AAPL", "5m"))
    yahoo.listing("AAPL").delisted = at("2025-03-04T15:03:30Z")
    rig.run_until("2025-03-04T15:07Z")
    assert rig.store.stored[quiet].time[-1] == at("2025-03-04T15:00Z")


def test_a_clock_that_jumps_ahead_and_back_neither_closes_a_bar_nor_stops_the_fetching(rig, yahoo):
    rig.follow(bars := feed("AAPL", "5m"))
    yahoo.clock = ManualClock(at("2025-03-04T15:02Z"))
    rig.jump("2025-03-06T15:01Z")
    assert rig.store.stored[bars].time[-1] == at("2025-03-04T14:55Z")
    yahoo.clock = rig.clock
    rig.jump("2025-03-04T15:03Z")
    rig.run_until("2025-03-04T15:11Z")
    assert list(assert_live_equals_history(rig, bars, at("2025-03-04T15:01Z"))) == [2, 2]


def test_the_users_zone_keeps_the_sources_calendar(rig):
    rig.follow(Watch(daily := feed("AAPL", "1d"), market=Market("Europe/Paris")))
    assert rig.store.market(daily) == Market("Europe/Paris", "XNYS")
