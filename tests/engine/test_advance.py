from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextbar.bars import Bars, Feed
from nextbar.engine import PendingBars, Schedule, Series, State, advance, parallel_training
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.schema import cells_of
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import DAY, HOUR, Timeframe
from nextbar_models import FIRST_FORECAST, ModelConfig
from tests.support.clock import at

FEED, OTHER = Feed("push", "X", Timeframe.H1), Feed("push", "Y", Timeframe.H1)
SERIES = Series(FEED, (OTHER,), ModelConfig(HOUR, inputs=1), Schedule())
COUNT = 420


def with_holes(seed, count=COUNT):
    bars = simulated_bars(count + 40, seed=seed)
    return bars[np.sort(np.random.default_rng(seed).choice(len(bars), count, replace=False))]


def walk(bars, other=None, cuts=(), series=SERIES, live_from=0, market=None):
    """Each batch sees only the bars so far, and starts from the stored form of the state."""
    other = Bars.empty() if other is None else other
    market, state, rows, promotions = market or Market(), State.new(series, live_from), [], []
    with parallel_training() as trainer:
        for start, stop in pairwise(sorted({0, *cuts, len(bars)})):
            known = other.between(None, int(bars.time[stop - 1]))
            reader = PendingBars(
                [BarUpdate(series.feed, market, bars[:stop]), BarUpdate(OTHER, market, known)]
            )
            step = advance(state, bars[start:stop], reader, trainer)
            state = State.restored(series, step.state.checkpoint(weights=True), reader)
            rows += step.forecasts
            promotions += step.promotions
    return rows, promotions, state


@settings(max_examples=12)
@given(
    seed=st.integers(0, 99),
    cuts=st.lists(st.integers(1, COUNT - 1), min_size=1, max_size=12),
    every=st.sampled_from([None, 37]),
)
def test_batching_changes_nothing(seed, cuts, every):
    bars, other = with_holes(seed), with_holes(seed + 1)
    series = replace(SERIES, schedule=Schedule(every_bars=every))
    rows, promotions, state = walk(bars, other, series=series)
    cut_rows, cut_promotions, cut_state = walk(bars, other, cuts, series)
    assert len(promotions) >= 4
    assert (cut_rows, cut_promotions) == (rows, promotions)
    assert cut_state.checkpoint(weights=True) == state.checkpoint(weights=True)


@settings(max_examples=12)
@given(seed=st.integers(0, 99), kept=st.integers(FIRST_FORECAST, COUNT - 1))
def test_later_bars_never_change_earlier_forecasts(seed, kept):
    bars, other = with_holes(seed), with_holes(seed + 1)
    last = int(bars.time[kept - 1])
    future = simulated_bars(100, seed=seed + 2, start=last + HOUR, volatility=0.05)
    rows = walk(bars, other)[0]
    changed = walk(bars[:kept].merged(future), other.between(None, last).merged(future))[0]
    count = (kept - FIRST_FORECAST + 1) * len(SERIES.config.horizons)
    assert changed[:count] == rows[:count]
    assert changed[count] != rows[count]


def test_every_bar_from_the_50th_gets_one_forecast():
    bars = simulated_bars(330)
    rows = walk(bars)[0]
    assert [(row.bar_time, row.horizon) for row in rows] == [*product(bars.time[49:], (1, 5, 20))]
    for row in rows:
        assert row.ends_at == row.target_time + row.horizon * HOUR
        assert row.issued_at == row.target_time == row.bar_time + HOUR == row.expires_at - HOUR
        assert list(cells_of(row)[7:14]) == sorted(cells_of(row)[7:14])
    for row in rows[::3]:
        assert row.expected_close == pytest.approx(row.close * np.exp(row.expected_return))


def test_a_night_learns_from_bars_closed_by_half_past_one_and_takes_over_at_three():
    promotions = walk(simulated_bars(370))[1]
    assert [(row.model, row.bar_time % DAY // HOUR) for row in promotions] == [
        ("mlp-20200113T110000Z", 11),
        ("mlp-20200114T000000Z", 2),
        ("mlp-20200115T000000Z", 2),
        ("mlp-20200116T000000Z", 2),
    ]


def test_history_is_retrained_on_sparsely():
    bars = simulated_bars(3_000)
    promotions = walk(bars, live_from=int(bars.time[-1]) + DAY)[1]
    counts = [int(bars.time.searchsorted(row.bar_time)) + 1 for row in promotions]
    assert counts == [300, 800, 1300, 1800, 2300, 2875]


def test_two_bars_move_is_never_scored_as_one():
    bars = simulated_bars(340)
    state = walk(bars[np.arange(340) != 320], market=Market("UTC", "24/7"))[2]
    scores = state.record.scores(live=False, recent=False)
    assert (scores.bars, scores.unscored) == (288, 1)


def test_with_no_calendar_the_weekend_is_learned():
    days = simulated_bars(460, Timeframe.D1)
    weekdays = days[(days.time // DAY + 3) % 7 < 5]
    series = Series(FEED._replace(timeframe=Timeframe.D1), (), ModelConfig(DAY), Schedule())
    rows = walk(weekdays, series=series)[0]
    next_bar = rows[::3]
    assert [row.target_time for row in next_bar[:-1]] == [row.bar_time for row in next_bar[1:]]
    assert [row.ends_at for row in rows[1:-15:3]] == [row.issued_at for row in next_bar[5:]]


@pytest.mark.parametrize("timeframe", [Timeframe.H1, Timeframe.D1])
def test_a_horizon_ends_with_its_last_bar_across_nights_and_holidays(timeframe):
    market, first = Market("America/New_York", "XNYS"), at("2023-10-02T13:30Z")
    times = market.upcoming(
        np.array([first - first % DAY * (not timeframe.intraday)]), timeframe, 450
    )[0]
    assert at("2023-11-23T00:00Z") not in times // DAY * DAY  # Thanksgiving
    bars = Bars(times, simulated_bars(450).values)
    series = Series(
        FEED._replace(timeframe=timeframe),
        (),
        ModelConfig(timeframe.seconds),
        Schedule(every_bars=500),
    )
    rows = walk(bars, series=series, market=market)[0]
    assert [row.ends_at for row in rows[2:-60:3]] == [row.issued_at for row in rows[60::3]]
    assert walk(bars, cuts=range(380, 420), series=series, market=market)[0] == rows
