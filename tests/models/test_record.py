from dataclasses import asdict, replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from nextbar_models import Forecaster, Record
from tests.models.markets import HOURLY, market, pinball
from tests.models.recording import recorded

BARS = 1_531
RETURNS = market(BARS, autocorrelation=0.5)
RETURNS.prices[::10, 3] = 0


@pytest.fixture(scope="module")
def forecasts():
    return Forecaster(HOURLY).advance(RETURNS, None)[:, 0]


@pytest.mark.parametrize(("recent", "bars"), [(False, BARS - 1), (True, 480)])
def test_scores_match_their_definitions(forecasts, recent, bars):
    predicted, (opened, high, low, closed) = forecasts[-bars - 1 : -1], RETURNS.prices[-bars:].T
    loss = pinball(predicted["quantiles"], closed)
    error = np.abs(predicted["expected_height"] - (high - low)).mean()
    hits = (predicted["expected_return"] * closed > 0)[predicted["expected_return"] * closed != 0]
    interval = binomtest(hits.sum(), len(hits)).proportion_ci(method="wilson")
    trades = (predicted["signal"] * (closed - opened) - 0.001)[predicted["signal"] != 0]
    low_band, high_band = predicted["quantiles"][:, [1, 5]].T
    expected = {
        "bars": bars,
        "unscored": 0,
        "quantile_loss": loss,
        "quantile_loss_ratio": loss / pinball(predicted["naive_quantiles"], closed),
        "height_error": error,
        "height_error_ratio": error / np.abs(predicted["naive_height"] - (high - low)).mean(),
        "coverage": np.mean((low_band <= closed) & (closed <= high_band)),
        "brier": np.mean((predicted["p_up"] - (closed > 0))[closed != 0] ** 2),
        "hit_rate": hits.mean(),
        "hit_rate_low": interval.low,
        "hit_rate_high": interval.high,
        "signals": len(trades),
        "signal_return": trades.sum(),
    }
    scores = recorded(RETURNS, forecasts).scores(live=True, recent=recent)
    assert asdict(scores) == pytest.approx(expected)


def test_a_forecast_is_scored_under_the_origin_that_it_was_issued_with(forecasts):
    record = recorded(
        RETURNS[:7],
        forecasts[:7],
        issued=[1, 1, 0, 1, 1, 1, 1],
        deadlines=[1, 1, 1, 1, 0, 1, 1],
        live=[0, 0, 1, 1, 1, 1, 0],
    )
    replayed, live = (record.scores(live=flag, recent=False) for flag in (False, True))
    assert (replayed.bars, replayed.unscored, live.bars, live.unscored) == (2, 0, 2, 1)


def test_missing_is_never_zero(forecasts):
    assert recorded(RETURNS[:1], forecasts[:1]).scores(live=True, recent=False) is None
    scores = recorded(RETURNS[:2], forecasts[:2], deadlines=[0, 0]).scores(live=True, recent=True)
    known = {name: value for name, value in asdict(scores).items() if value is not None}
    assert known == {"bars": 0, "unscored": 1, "signals": 0}


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(seed=st.integers(0, 99), cuts=st.lists(st.integers(0, BARS), max_size=12))
def test_batching_and_restoring_change_nothing(forecasts, seed, cuts):
    draws = np.random.default_rng(seed).random((3, BARS)) < 0.8
    flags, record = dict(zip(["issued", "follows", "live"], draws, strict=True)), Record()
    for start, end in pairwise([0, *sorted(cuts), BARS]):
        part = {name: values[start:end] for name, values in flags.items()}
        record = recorded(RETURNS[start:end], forecasts[start:end], 1, record.copy(), **part)
    assert record.to_bytes() == recorded(RETURNS, forecasts, **flags).to_bytes()


def test_a_record_of_another_layout_keeps_its_totals_but_takes_no_more_bars(forecasts):
    record = recorded(RETURNS, forecasts)
    assert Record.from_bytes(record.to_bytes()).resumable
    # As a version would store it that had no `signal_return`, which is the last sum.
    sums = np.frombuffer(record.to_bytes(), "<f8", 4 * 43, 40).reshape(4, 43)[:, :42]
    narrower = np.array([3, 1, 42, 1, BARS], "<i8").tobytes() + sums.tobytes()
    scores = record.scores(live=True, recent=False)
    for state, expected in (
        (record.to_bytes()[:-8], scores),
        (narrower, replace(scores, signal_return=0.0)),
    ):
        opened = Record.from_bytes(state)
        assert opened.scores(live=True, recent=False) == expected
        assert not opened.resumable
        assert (opened.has_pruned(BARS - 1), opened.has_pruned(BARS)) == (True, False)


def test_other_bytes_are_refused():
    with pytest.raises(ValueError, match="not a record"):
        Record.from_bytes(b"\xff" + Record().to_bytes()[1:])
