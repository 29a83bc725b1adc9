"""Real bars outrank a calendar, which only says when to look."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.hours import fed, real_bars
from nextbar.bars import Bars, Feed
from nextbar.files.bar_file import FileOptions, read_bars
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market, market_of
from nextbar.timeframes import DAY, HOUR, Timeframe
from tests.support.clock import ManualClock, at
from tests.support.long_run import checked_rows, run_until
from tests.support.running import opened, pushed, settings_for
from tests.support.shared import DATA, needs_data
from tests.support.yahoo import StandInYahoo

H1, M5 = Timeframe.H1, Timeframe.M5
YAHOO = "hours/yahoo_EURUSD_1h"


def hours(zone, first, last, start="2025-01-27", end="2025-02-15"):
    """Hourly labels on weekdays, from the first to the last local hour."""
    index = pd.date_range(start, end, freq="h", tz=zone)
    index = index[(index.day_of_week < 5) & (index.hour >= first) & (index.hour <= last)]
    return index.as_unit("s").asi8


def target(market, label, timeframe=H1):
    return market.next_bars(np.array([at(label)]), timeframe)[0][0]


@needs_data
@pytest.mark.parametrize(
    ("name", "calendar", "start", "end", "wrong"),
    [
        (YAHOO, "FX", "2023-12-11", "2024-01-10", ["2023-12-25T07:00Z", "2023-12-29T22:00Z"]),
        (YAHOO, "FX-LONDON", "2024-02-26", "2024-03-20", ["2024-03-15T21:00Z"]),
        ("bars/EURUSD_1h", "FX", "2018-12-10", "2018-12-22", []),
        ("bars/MCL_5m", "CME-ENERGY", "2026-05-21", "2026-05-27", []),
        (
            "bars/MCL_5m",
            "CMES",
            "2026-05-21",
            "2026-05-27",
            ["2026-05-25T16:55Z", "2026-05-25T18:25Z"],
        ),
    ],
)
def test_real_bars_are_never_behind(tmp_path, name, calendar, start, end, wrong):
    bars = real_bars(name, f"{start}T00:00Z", f"{end}T00:00Z")
    outcome = fed(bars, Timeframe(name[-2:]), calendar, tmp_path)
    assert outcome.rows > len(bars) / 2
    assert not len(outcome.behind)
    assert outcome.wrong.tolist() == [at(label) for label in wrong]


@needs_data
@pytest.mark.parametrize("stamps", [None, "open"])
def test_yahoos_hourly_currencies_read_as_a_file(stamps):
    found = read_bars(DATA / f"{YAHOO}.csv.gz", FileOptions(calendar="FX", stamps=stamps)).bars
    assert (len(found), found.time[-1]) == (10_796, at("2024-09-27T21:00Z"))


def test_currencies_stop_for_christmas_and_new_year():
    assert target(Market("UTC", "FX"), "2025-12-24T21:00Z") == at("2025-12-25T22:00Z")
    assert target(Market("UTC", "FX"), "2025-12-31T21:00Z") == at("2026-01-01T22:00Z")


def test_crude_oil_trades_on_after_the_indices_on_a_holiday():
    energy = market_of(zone=None, calendar="CME-ENERGY")
    assert target(energy, "2026-05-25T16:55Z", M5) == at("2026-05-25T17:00Z")
    assert target(energy, "2026-05-25T18:25Z", M5) == at("2026-05-25T22:00Z")


def test_hours_are_fitted_to_most_days_and_a_half_day_keeps_its_close():
    given = market_of(zone=None, calendar="XNYS")
    times = hours(given.zone, 4, 19)
    fitted = given.fitted(times, H1)
    assert target(fitted, "2025-02-19T15:00-05:00") == at("2025-02-19T16:00-05:00")
    assert target(fitted, "2025-03-07T19:00-05:00") == at("2025-03-10T04:00-04:00")
    assert not fitted.trades_at(at("2025-11-28T14:00-05:00"))
    assert given.fitted(times[:40], H1) == given  # two nights show too little
    assert fitted.fitted(times[:40], H1) == fitted
    assert fitted.fitted(hours(given.zone, 9, 15), H1) == given


def test_a_pushed_currency_is_overdue_only_when_it_surely_trades(tmp_path):
    times = hours("UTC", 0, 23, "2025-12-15", "2025-12-24T18:00")
    prices = 1 + np.random.default_rng(0).random((len(times), 1)) / 100
    bars, feed = Bars(times, prices * [1, 1.01, 0.99, 1.001, 1]), Feed("push", "X", H1)
    clock = ManualClock(int(times[-1]) + HOUR + 1)
    with opened(settings_for(tmp_path, pushed(calendar="FX")), clock) as service:
        service.pipeline.write([BarUpdate(feed, Market("UTC", "FX"), bars)])
        service.jobs.wait()
        for now in range(clock.now, at("2025-12-29T01:01Z"), HOUR // 2):
            clock.now = now
            assert not service.monitor.push_overdue(feed)
        clock.now = at("2025-12-29T01:05Z")
        assert service.monitor.push_overdue(feed)


def test_a_currency_stored_under_the_brokers_week_keeps_its_rows(tmp_path):
    start, feed = at("2025-02-07T18:30Z"), Feed("yahoo", "EURUSD=X", H1)
    clock, series = ManualClock(start), {"symbol": feed.symbol, "timeframes": ["1h"]}
    with StandInYahoo(clock, start - 12 * DAY) as yahoo:
        with opened(
            settings_for(tmp_path, series | {"calendar": "FX", "timezone": "Europe/London"}), clock
        ) as service:
            run_until(service, start + 2 * HOUR)
            issued = service.store.forecasts(feed, start - HOUR)
        assert [row.origin for row in issued] == ["live", "live"]
        with opened(settings_for(tmp_path, series), clock) as service:
            for now in range(start + 3 * HOUR, at("2025-02-10T03:00Z"), HOUR):
                run_until(service, now)
                assert not service.collector.health(feed).behind
            assert service.store.market(feed).calendar == "FX-LONDON"
            assert service.store.forecasts(feed, start - HOUR)[:2] == issued
            assert len(checked_rows(service, yahoo, feed, start + 2 * HOUR, now)) == 5
