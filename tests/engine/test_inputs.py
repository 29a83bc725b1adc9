import numpy as np
import pytest

from nextbar.bars import Bars, Feed
from nextbar.engine import (
    PendingBars,
    Schedule,
    Series,
    State,
    advance,
    log_returns_of,
    parallel_training,
)
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market, market_of
from nextbar.schema import cells_of
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import DAY, HOUR, Timeframe
from nextbar_models import ModelConfig
from tests.support.clock import at
from tests.support.market import led_by

ALWAYS = Market("UTC", "24/7")


def setting(own, own_market, other, other_market, timeframe=Timeframe.H1, other_timeframe=None):
    feeds = Feed("push", "X", timeframe), Feed("push", "Y", other_timeframe or timeframe)
    series = Series(
        feeds[0], feeds[1:], ModelConfig(timeframe.seconds, inputs=1), Schedule(every_bars=500)
    )
    updates = BarUpdate(feeds[0], own_market, own), BarUpdate(feeds[1], other_market, other)
    return series, PendingBars(updates)


def forecasts(own, other):
    series, reader = setting(own, ALWAYS, other, ALWAYS)
    with parallel_training() as trainer:
        return advance(State.new(series, 0), own, reader, trainer, horizon=1).forecasts


def hit_rate(rows):
    moved = np.diff([row.close for row in rows])
    return np.mean((moved * [row.expected_return for row in rows[:-1]] > 0)[-1_500:])


LEADER = simulated_bars(4_000, seed=2, clustering=0)


def test_an_input_that_truly_leads_is_used():
    rows = forecasts(led_by(LEADER, 1), LEADER)
    assert hit_rate(rows) > 0.62  # the ceiling is 67%
    assert rows[-1].return_feasible


def test_an_input_that_only_moves_at_the_same_time_tells_nothing():
    rows = forecasts(led_by(LEADER, 0), LEADER)
    assert hit_rate(rows) < 0.53
    assert not rows[-1].return_feasible


@pytest.mark.parametrize("kept", [0, 2_000])
def test_a_missing_input_degrades_the_forecast_and_never_stops_it(kept):
    rows = forecasts(led_by(LEADER, 1), LEADER[:kept])
    assert len(rows) == 3_951
    assert np.isfinite([cells_of(row)[4:16] for row in rows]).all()
    assert hit_rate(rows) < 0.54


def days(*dates):
    """Daily bars whose log close is the day of the month, so that a change shows what was seen."""
    closes = np.exp([[float(date[-2:])] * 5 for date in dates])
    return Bars(np.array([at(f"{date}T00:00Z") for date in dates]), closes)


def last_days_seen(own, own_market, other, other_market, *timeframes):
    series, reader = setting(own, own_market, other, other_market, *timeframes)
    seen = [
        log_returns_of(series, own[: row + 1], reader)[1].inputs[0].seen for row in range(len(own))
    ]
    return [time and (time - at("2024-06-30T00:00Z")) // DAY for time in seen]


JULY = days(*(f"2024-07-0{day}" for day in (1, 2, 3, 4, 5)))
NEW_YORK_JULY = JULY[np.array([0, 1, 2, 4])]  # closed on the 4th


@pytest.mark.parametrize(
    ("own", "other", "seen"),
    [
        ("XTKS", "XNYS", [None, 1, 2, 3, 3]),
        ("XLON", "XNYS", [None, 1, 2, 3, 3]),
        ("24/7", "XNYS", [1, 2, 3, 3, 5]),
        (None, "XNYS", [None, 1, 2, 3, 3]),
        ("24/7", None, [None, 1, 2, 3, 3]),
        (None, None, [None, 1, 2, 3, 3]),
    ],
)
def test_a_daily_input_counts_only_once_it_has_closed(own, other, seen):
    own, other = (market_of(zone=None, calendar=name) for name in (own, other))
    assert last_days_seen(JULY, own, NEW_YORK_JULY, other, Timeframe.D1) == seen


def test_hourly_bars_see_a_daily_input_from_its_close():
    hours = simulated_bars(3, start=at("2024-07-02T18:00Z"))
    new_york = market_of(zone=None, calendar="XNYS")
    assert last_days_seen(hours, ALWAYS, JULY, new_york, Timeframe.H1, Timeframe.D1) == [1, 2, 2]


def test_a_late_bar_is_not_taken_for_part_of_the_next_change():
    own, other = simulated_bars(5), simulated_bars(5, seed=1)
    series, behind = setting(own, ALWAYS, other[:2], ALWAYS)
    log_returns, extras = log_returns_of(series, own[:3], behind)
    assert np.isnan(log_returns.inputs[2, 0])
    caught_up = setting(own, ALWAYS, other, ALWAYS)[1]
    log_returns, extras = log_returns_of(series, own[3:], caught_up, own[2:3], extras)
    assert log_returns.inputs[:, 0] == pytest.approx(np.diff(np.log(other.close[2:])))
    assert log_returns.lacking.tolist() == [True, False]
    assert extras.inputs[0].delay_needed == HOUR


@pytest.mark.parametrize("calendar", [None, "24/5"])
def test_an_input_is_not_due_while_its_market_is_closed_and_stays_due_once_it_stops(calendar):
    own = simulated_bars(2_000, start=at("2024-01-01T00:00Z"))
    other = own[:700][np.arange(700) % 168 < 120]
    series, reader = setting(own, ALWAYS, other, market_of(zone=None, calendar=calendar))
    lacking = log_returns_of(series, own, reader)[0].lacking
    assert not lacking[170:700].any()
    assert lacking[700:].all()
