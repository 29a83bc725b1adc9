"""Currencies through the real service and yfinance. The stand-in's daily rows have false closes."""

import numpy as np

from nextbar.bars import Bars, Feed
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.timeframes import DAY, HOUR, Timeframe
from tests.support.clock import ManualClock, at
from tests.support.long_run import checked_rows, expected_bars, run_until
from tests.support.running import opened, settings_for
from tests.support.yahoo import StandInYahoo

SYMBOL = "EURUSD=X"
DAYS, WEEKS = Feed("yahoo", SYMBOL, Timeframe.D1), Feed("yahoo", SYMBOL, Timeframe.W1)
START, END = at("2025-03-05T12:00Z"), at("2025-03-11T12:00Z")  # over a weekend and a clock change


def true_closes(yahoo):
    days, _, _, closes = expected_bars(yahoo.listing(SYMBOL), Timeframe.D1, START - 800 * DAY, END)
    return dict(zip(days.tolist(), closes.tolist(), strict=True))


def test_days_and_weeks_have_true_closes_on_time_and_no_leak(tmp_path):
    clock = ManualClock(START)
    settings = settings_for(tmp_path, {"symbol": SYMBOL, "timeframes": ["1d", "1wk"]})
    with StandInYahoo(clock) as yahoo, opened(settings, clock) as service:
        run_until(service, END)
        closes, days, weeks = true_closes(yahoo), *map(service.store.bars, (DAYS, WEEKS))
        assert len(days) > 515
        assert days.close.tolist() == [closes[day] for day in days.time.tolist()]
        assert weeks.close.tolist() == [closes[week + 4 * DAY] for week in weeks.time.tolist()]
        assert weeks.time[-1] == at("2025-03-03T00:00Z")

        rows = checked_rows(service, yahoo, DAYS, START, END)
        closed = Market("Europe/London", "FX-LONDON").close_times(days.time[-4:], Timeframe.D1)
        assert ([row.issued_at for row in rows] - closed).max() < 120
        assert yahoo.charts[SYMBOL, "1d"] == 0
        assert yahoo.charts[SYMBOL, "1h"] <= 10

        daily, weekly = (service.monitor.status(service.registry.series[f]) for f in (DAYS, WEEKS))
        scores = daily.record["replay"].overall
        assert scores.bars > 200
        assert scores.hit_rate < 0.58
        assert scores.quantile_loss_ratio > 0.9
        assert (weekly.state, weekly.bars) == ("ok", len(weeks))
        assert [row.bar_time for row in service.store.forecasts(WEEKS)] == weeks.time[49:].tolist()


def test_stored_daily_rows_are_replaced_as_far_as_hourly_bars_reach(tmp_path):
    clock = ManualClock(START)
    settings = settings_for(tmp_path, {"symbol": SYMBOL, "timeframes": ["1d"]})
    with StandInYahoo(clock) as yahoo:
        table = yahoo.listing(SYMBOL).table("1d", START - 1500 * DAY, START - DAY, START)
        table["close"], table["volume"] = table["open"], np.nan
        old = Bars((table.index.to_numpy() + HOUR) // DAY * DAY, table.to_numpy(copy=True))
        with opened(settings, clock) as service:
            service.pipeline.write([BarUpdate(DAYS, Market("Europe/London", "FX"), old)])
        with opened(settings, clock) as service:
            run_until(service, END)
            closes, days = true_closes(yahoo), service.store.bars(DAYS)
            recent = days.between(START - 725 * DAY, None)
            assert recent.close.tolist() == [closes[day] for day in recent.time.tolist()]
            np.testing.assert_array_equal(days[:500].values, old[:500].values)
            status = service.monitor.status(service.registry.series[DAYS])
            assert status.state == "ok"
            assert status.record["replay"].overall.hit_rate < 0.58
            assert service.store.latest(DAYS)[0].bar_time == at("2025-03-10T00:00Z")
            assert yahoo.charts[SYMBOL, "1d"] == 0
