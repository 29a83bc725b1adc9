"""Faults in the data and at the source, through the real yfinance."""

import logging

import numpy as np
import pytest

from nextbar.ingest.fetching.subscription import fetch_history
from nextbar.sources.yahoo import YahooSource
from nextbar.timeframes import DAY
from tests.support.clock import at
from tests.support.collecting import feed

MINUTES, DAILY = feed("AAPL", "5m"), feed("AAPL", "1d")


def history(rig, feed):
    return fetch_history(YahooSource(), feed.symbol, feed.timeframe, int(rig.clock.now)).bars


def largest_move(bars):
    return np.abs(np.diff(np.log(bars.close))).max()


def adjusts(rig, feed):
    return [update.adjustment for update in rig.store.updates(feed) if update.adjustment]


def our_messages(caplog):
    return [text for name, _, text in caplog.record_tuples if name.startswith("nextbar")]


def test_a_revision_is_stored_and_unchanged_bars_are_not(rig, yahoo):
    rig.follow(MINUTES)
    revised, close = at("2025-03-04T14:55Z"), rig.store.stored[MINUTES].close[-1]
    yahoo.scale("AAPL", 458.785 / 458.805, revised, columns=["close"])
    rig.run_until("2025-03-04T15:06Z")
    update = rig.store.updates(MINUTES)[-1]
    assert (update.bars.time.tolist(), update.adjustment) == ([revised, revised + 300], None)
    assert update.bars.close[0] == pytest.approx(close * 458.785 / 458.805)


def test_a_null_row_keeps_the_good_copy_or_is_retried_while_the_series_is_behind(rig, yahoo):
    rig.follow(DAILY)
    monday = rig.store.stored[DAILY].values[-1].copy()
    yahoo.scale("AAPL", np.nan, at("2025-03-03T00:00Z"), at("2025-03-05T00:00Z"))
    rig.run_until("2025-03-04T23:00Z")
    assert not rig.collector.health(DAILY).behind
    rig.jump("2025-03-05T15:00Z")
    assert rig.collector.health(DAILY).behind
    assert (rig.store.stored[DAILY].values[-1] == monday).all()
    yahoo.heal()
    rig.run_until("2025-03-05T16:01Z")
    assert rig.store.stored[DAILY].time[-1] == at("2025-03-04T00:00Z")
    assert not rig.collector.health(DAILY).behind


def test_a_gap_is_reported_and_refilled(rig, yahoo):
    yahoo.omit("AAPL", at("2025-03-05T14:30Z"))
    rig.clock.now = at("2025-03-07T15:00Z")
    rig.follow(DAILY)
    assert "1 gap, the latest after 2025-03-04" in rig.collector.health(DAILY).notes[0]
    yahoo.heal()
    rig.run_until("2025-03-08T00:00Z")
    assert at("2025-03-05T00:00Z") in rig.store.stored[DAILY].time
    assert rig.collector.health(DAILY).notes == ()


@pytest.mark.parametrize(
    ("restates", "reports"), [(True, True), (True, False), (False, True)], ids=str
)
@pytest.mark.parametrize("timeframe", ["1d", "4h"])
def test_a_split_adjusts_history_once(rig, yahoo, timeframe, restates, reports):
    rig.follow(bars := feed("AAPL", timeframe))
    listing = yahoo.listing("AAPL")
    listing.splits[at("2025-03-05T14:30Z")] = 4
    listing.restates, listing.reports_splits = restates, reports
    rig.run_until("2025-03-07T00:00Z")
    assert [adjustment.factor for adjustment in adjusts(rig, bars)] == [pytest.approx(0.25)]
    assert largest_move(rig.store.stored[bars]) < 0.2
    later = history(rig, bars)
    np.testing.assert_allclose(rig.store.stored[bars].close[-len(later) :], later.close)


def test_a_crash_stays_until_the_source_calls_it_a_split(rig, yahoo):
    rig.follow(DAILY)
    listing = yahoo.listing("AAPL")
    listing.splits[at("2025-03-05T14:30Z")] = 2
    listing.restates = listing.reports_splits = False
    rig.run_until("2025-03-07T00:00Z")
    assert adjusts(rig, DAILY) == []
    assert largest_move(rig.store.stored[DAILY]) > 0.6
    listing.restates = listing.reports_splits = True
    rig.run_until("2025-03-08T00:00Z")
    assert adjusts(rig, DAILY) == [(at("2025-03-05T00:00Z"), 0.5)]
    assert largest_move(rig.store.stored[DAILY]) < 0.2


def test_a_dividend_rewrites_nothing(rig, yahoo):
    rig.follow(DAILY)
    yahoo.listing("AAPL").dividends[at("2025-03-05T14:30Z")] = 0.05
    rig.run_until("2025-03-07T00:00Z")
    assert [(len(d.bars), d.adjustment) for d in rig.store.updates(DAILY)[1:]] == [(1, None)] * 3


@pytest.mark.parametrize(
    ("since", "columns"),
    [("2025-03-05", None), ("2024-06-01", None), ("2025-03-05", ["open", "low"])],
    ids=["new bars", "the whole reply", "part of a row"],
)
def test_pounds_are_turned_back_into_pence(rig, yahoo, since, columns):
    yahoo.listing("VOD.L").listed = at("2022-01-01T00:00Z")
    rig.follow(london := feed("VOD.L", "1d"))
    columns = columns or ["open", "high", "low", "close"]
    yahoo.scale("VOD.L", 0.01, at(since + "T00:00Z"), at("2026-01-01T00:00Z"), columns)
    rig.run_until("2025-03-07T00:00Z")
    stored, flipped = rig.store.stored[london], history(rig, london)
    yahoo.heal()
    assert adjusts(rig, london) == []
    np.testing.assert_allclose(stored.values, history(rig, london).values, rtol=1e-6)
    np.testing.assert_allclose(stored.values, flipped.values, rtol=1e-6)


def test_a_hundred_to_one_consolidation_is_not_taken_for_a_flip(rig, yahoo):
    rig.follow(london := feed("VOD.L", "1d"))
    yahoo.listing("VOD.L").splits[at("2025-03-05T08:00Z")] = 0.01
    rig.run_until("2025-03-07T00:00Z")
    assert [adjustment.factor for adjustment in adjusts(rig, london)] == [100]


def test_a_throttled_source_gets_one_shared_back_off_and_all_catch_up(rig, yahoo, caplog):
    feeds = [feed(f"S{number}", "5m") for number in range(10)]
    for each in feeds:
        yahoo.listing(each.symbol).listed = at("2025-02-26T00:00Z")
    rig.follow(*feeds)
    served = iter(range(5))
    yahoo.fault = lambda _: 429 if next(served, None) is None else None
    rig.run_until("2025-03-04T15:05:03Z")
    before = rig.collector.stats()["yahoo"].fetches
    rig.run_until("2025-03-04T15:15:03Z")
    stats = rig.collector.stats()["yahoo"]
    assert stats.throttled
    assert stats.fetches - before == 4  # after about 30, 60, 120 and 240 seconds
    assert all("429" in rig.collector.health(each).error for each in feeds)
    assert len(our_messages(caplog)) == 1
    yahoo.heal()
    rig.jump(rig.collector.next_due())
    rig.step()
    assert not rig.collector.stats()["yahoo"].throttled
    for each in feeds:
        assert (np.diff(rig.store.stored[each].time[-8:]) == 300).all()
        assert rig.store.stored[each].time[-1] > rig.clock.now - 600
        assert rig.collector.health(each).error is None


def test_ten_days_down_are_fetched_in_spans(rig):
    rig.follow(minutes := feed("AAPL", "1m"))
    rig.restart("2025-03-14T15:01:10Z")
    later = history(rig, minutes)[1:]
    np.testing.assert_array_equal(rig.store.stored[minutes].values[-len(later) :], later.values)
    assert rig.collector.health(minutes).notes == ()


def test_after_forty_days_the_loss_is_recorded_and_a_split_in_it_is_not_missed(rig, yahoo):
    rig.follow(minutes := feed("AAPL", "1m"), hourly := feed("AAPL", "1h"))
    yahoo.listing("AAPL").splits[at("2025-03-07T14:30Z")] = 4
    rig.jump(rig.clock.now + 41 * DAY)
    rig.step()
    assert "between 2025-03-04T15:00:00Z and 2025-03-17" in rig.collector.health(minutes).notes[0]
    assert largest_move(rig.store.stored[minutes]) < 0.3
    later = history(rig, hourly)  # built from minutes until then, yet it loses nothing
    np.testing.assert_allclose(rig.store.stored[hourly].close[-len(later) :], later.close)


def test_dead_symbols_say_so_are_rarely_asked_for_and_cost_the_others_nothing(rig, yahoo):
    yahoo.listing("ROSN.ME").listed = at("2021-01-01T00:00Z")
    yahoo.listing("ROSN.ME").delisted = at("2022-07-08T20:00Z")
    yahoo.edit("ONE", lambda table, _: table.loc[: at("2025-03-04T00:00Z")].tail(1))
    stale, empty = feed("ROSN.ME", "1d"), feed("ROSN.ME", "5m")
    single, unknown = feed("ONE", "1d"), feed("NOSUCH", "5m")
    rig.follow(stale, empty, single, unknown, MINUTES)
    rig.run_until("2025-03-04T15:31Z")
    health = rig.collector.health
    assert "no bar since 2022-07-08" in health(stale).notes[-1]
    assert "no 5m bars" in health(empty).error
    assert "only 1 bar." in health(single).notes[-1]
    assert "does not know the symbol" in health(unknown).error
    assert rig.collector.stats()["yahoo"].errors["unknown_symbol"] <= 6
    assert rig.store.stored[MINUTES].time[-1] == at("2025-03-04T15:25Z")
    yahoo.heal()
    rig.jump("2025-03-04T21:01Z")
    assert len(rig.store.stored[single]) > 100


def test_an_unreachable_source_is_reported_once_and_tried_again(rig, yahoo, caplog):
    caplog.set_level(logging.WARNING)
    yahoo.fail("drop")
    rig.follow(MINUTES, DAILY)
    rig.run_until("2025-03-04T15:03Z")
    assert "cannot be reached" in rig.collector.health(DAILY).error
    [message] = our_messages(caplog)
    assert "keeps trying. `nextbar demo` needs no network" in message
    yahoo.heal()
    rig.run_until("2025-03-04T15:09Z")
    assert rig.store.stored[MINUTES].time[-1] == at("2025-03-04T15:00Z")


def test_flat_bars_without_volume_are_bars(rig, yahoo):
    yahoo.edit("AAPL", lambda table, _: table * 0 + [7, 7, 7, 7, 0])
    rig.follow(MINUTES)
    rig.run_until("2025-03-04T15:11Z")
    assert (np.diff(rig.store.stored[MINUTES].time[-8:]) == 300).all()
    assert rig.store.stored[MINUTES].time[-1] == at("2025-03-04T15:05Z")


def test_a_split_is_applied_once_even_if_the_store_stores_it_and_then_fails(rig, yahoo):
    rig.follow(DAILY, other := feed("MSFT", "1d"))
    yahoo.listing("AAPL").splits[at("2025-03-04T14:30Z")] = 4
    store = rig.store.write

    def store_and_fail(updates):
        store(updates)
        raise OSError("another series failed")

    rig.store.write = store_and_fail
    rig.run_until("2025-03-04T21:00:30Z")
    assert len(adjusts(rig, DAILY)) == 1
    assert rig.store.stored[other].time[-1] == at("2025-03-04T00:00Z")
    assert largest_move(rig.store.stored[DAILY]) < 0.2
