"""Inputs and features that tell of the next move in history, and come late in live work."""

import logging
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from nextbar.bars import Bars, Feed
from nextbar.engine import PendingBars, State, advance, parallel_training
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import HOUR, Timeframe
from tests.support.clock import ManualClock
from tests.support.running import finish_training, pushed, serving, settings_for

X, Y = Feed("push", "X", Timeframe.H1), Feed("push", "Y", Timeframe.H1)
HISTORY, LIVE = 1_400, 100
END = HISTORY + LIVE
BOTH = pushed(inputs=["push:Y"], features=["hint"], cost_bps=2), pushed("Y")


def bars_with(returns, like):
    closes = 100 * np.exp(returns.cumsum())
    opens = closes / np.exp(returns)
    highs, lows = np.maximum(opens, closes) * 1.001, np.minimum(opens, closes) / 1.001
    return Bars(like.time, np.column_stack([opens, highs, lows, closes, like.values[:, 4]]))


def led_market(seed=0):
    """A series whose next return is almost the sum of its feature and its input's return."""
    lead, hint, noise = np.random.default_rng(seed).normal(0, 0.005, (3, END))
    grid = simulated_bars(END)
    own = bars_with(np.append(0, (lead + hint)[:-1]) + 0.3 * noise, grid)
    return replace(own, features={"hint": hint}), bars_with(lead, grid)


def blank(bars):
    return replace(bars, features={"hint": np.full(len(bars), np.nan)})


def coverage(rows, own):
    at = own.time.searchsorted([row.bar_time for row in rows[:-1]])
    returns = np.log(own.close[at + 1] / own.close[at])
    return np.mean([row.q10 <= move <= row.q90 for row, move in zip(rows, returns, strict=False)])


def live_rows(served):
    served.service.jobs.wait()
    rows = served.service.store.forecasts(X, horizon=1)[-LIVE:]
    assert len(rows) == LIVE
    return rows


def notes(served):
    return " ".join(served.http.get("/v1/series/X/1h").json()["notes"])


@pytest.fixture
def rebuilds(caplog):
    caplog.set_level(logging.INFO)
    return lambda: [line for line in caplog.messages if "rebuild" in line and "push:X" in line]


@pytest.fixture
def trained(tmp_path):
    """A service that has learned the market's history, and has proved its edge."""
    own, leader = led_market()
    with serving(settings_for(tmp_path, *BOTH), ManualClock(0)) as served:
        served.push(leader[:HISTORY], "Y")
        assert served.push(own[:HISTORY]).json()["reason"] == "edge"
        yield served, own, leader


def assert_made_without(rows, own):
    assert not any(row.signal for row in rows)
    assert {row.reason for row in rows} == {"input_missing"}
    assert 0.7 < coverage(rows, own) < 0.9


@pytest.mark.parametrize("filled_in", [True, False])
def test_a_feature_that_comes_a_bar_late_or_stops_is_not_relied_on(trained, rebuilds, filled_in):
    served, own, leader = trained
    for n in range(HISTORY, END):
        served.push(leader[n : n + 1], "Y")
        served.push(own[n - filled_in : n].merged(blank(own[n : n + 1])))
    assert_made_without(live_rows(served), own)
    assert "feature hint" in notes(served)
    assert not rebuilds()


def test_an_input_that_is_sent_four_bars_at_a_time_is_not_relied_on(trained, rebuilds):
    served, own, leader = trained
    for n in range(HISTORY, END):
        if n % 4 == 3:
            served.push(leader[n - 3 : n + 1], "Y")
        served.push(own[n : n + 1])
    assert_made_without(live_rows(served), own)
    assert f"delay_seconds = {3 * HOUR}" in notes(served)
    assert not rebuilds()


def test_a_finer_input_that_comes_seconds_after_the_bar_is_not_relied_on(tmp_path, rebuilds):
    own, leader = led_market()
    steps = np.repeat(np.log(leader.close / leader.values[:, 0]) / 12, 12)
    fine = bars_with(steps, simulated_bars(12 * END, Timeframe.M5))
    finer = {"source": "push", "symbol": "Y", "timeframe": "5m"}
    series = pushed(inputs=[finer], features=["hint"], cost_bps=2), pushed("Y", "5m")
    with serving(settings_for(tmp_path, *series), ManualClock(0)) as served:
        for start in range(0, 12 * HISTORY, 6 * HISTORY):
            served.push(fine[start : start + 6 * HISTORY], "Y", "5m")
        assert served.push(own[:HISTORY]).json()["reason"] == "edge"
        for n in range(HISTORY, END):
            served.push(own[n : n + 1])
            served.push(fine[12 * n : 12 * n + 12], "Y", "5m", delay=5)
        assert_made_without(live_rows(served), own)
        assert f"delay_seconds = {HOUR}" in notes(served)
    assert not rebuilds()


def test_a_window_whose_indicator_is_worked_out_anew_changes_no_learned_bar(tmp_path, rebuilds):
    def window(stop):
        bars = plain[stop - 500 : stop]
        return replace(bars, features={"ema": pd.Series(bars.close).ewm(span=50).mean().to_numpy()})

    plain = simulated_bars(520)
    with serving(settings_for(tmp_path, pushed(features=["ema"])), ManualClock(0)) as served:
        for stop in sorted([*range(500, 521)] * 2):  # each window is sent twice
            served.push(window(stop))
            assert served.http.get("/v1/series/X/1h").json()["state"] == "ok"
        stored = served.service.store.bars(X).feature("ema")
    assert np.array_equal(stored[:500], window(500).feature("ema"))
    assert not rebuilds()


@pytest.mark.parametrize(("seed", "late_share"), [(0, 0.0), (1, 0.15), (2, 0.4), (3, 0.8)])
def test_whatever_the_order_of_arrival_bands_hold_and_signals_rest_on_what_came(
    tmp_path, rebuilds, seed, late_share
):
    (own, leader), random, clock = led_market(seed), np.random.default_rng(seed), ManualClock(0)
    settings, complete, corrections = settings_for(tmp_path, *BOTH), [], 0
    unsent_bars, unsent_values = [], []
    with ExitStack() as running:
        served = running.enter_context(serving(settings, clock))
        served.push(leader[:HISTORY], "Y")
        served.push(own[:HISTORY])
        for n in range(HISTORY, END):
            input_late, feature_late = (random.random(2) < late_share).tolist()
            if input_late:
                unsent_bars.append(n)
            else:
                served.push(leader[n : n + 1], "Y")
            served.push(blank(own[n : n + 1]) if feature_late else own[n : n + 1])
            unsent_values += [n] * feature_late
            complete.append(not (input_late or feature_late))
            for unsent, bars, symbol in ((unsent_bars, leader, "Y"), (unsent_values, own, "X")):
                random.shuffle(unsent)
                if batch := [unsent.pop() for _ in range(random.integers(len(unsent) + 1))]:
                    served.push(bars[np.sort(batch)], symbol).raise_for_status()
            if late_share and random.random() < 0.02:
                corrected = own[n - 30 : n - 29].copy()
                corrected.values[0, 1] *= 1.02
                served.push(corrected).raise_for_status()
                corrections += 1
            if random.random() < 0.03:
                running.close()
                served = running.enter_context(serving(settings, clock))
            finish_training(served.service)
        rows = live_rows(served)
        cursor = served.service.registry.series[X].state.cursor
    assert 0.68 < coverage(rows, own) < 0.92
    assert all(arrived for row, arrived in zip(rows, complete, strict=True) if row.signal)
    assert len(rebuilds()) == corrections
    if not late_share:
        reader = PendingBars([BarUpdate(X, Market(), own), BarUpdate(Y, Market(), leader)])
        with parallel_training() as start:
            step = advance(
                State.new(cursor.series, cursor.live_from), own, reader, start, horizon=1
            )
        assert [row.q90 for row in rows] == [row.q90 for row in step.forecasts[-LIVE:]]
        expected = [row.expected_return for row in rows]
        assert np.corrcoef(expected, np.diff(np.log(leader.close))[-LIVE:])[0, 1] > 0.5
        assert np.mean([row.signal != 0 for row in rows]) > 0.8
