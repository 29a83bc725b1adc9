from dataclasses import asdict, replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from nextbar_models import PREDICTION, RECENT_BARS, Forecaster, Record
from tests.models.markets import HOURLY, market, pinball

BARS = 1_531
RETURNS = market(BARS, autocorrelation=0.5)
RETURNS.prices[::10, 3] = 0


@pytest.fixture(scope="module")
def forecasts():
    return Forecaster(HOURLY).advance(RETURNS, None)[:, 0]


def recorded(log_returns, forecasts, record=None, **flags):
    record = record or Record()
    everywhere = dict.fromkeys(["issued", "follows", "live"], np.ones(len(log_returns), bool))
    record.add(log_returns, forecasts, cost=0.001, **everywhere | flags)
    return record


@pytest.mark.parametrize(("recent", "bars"), [(False, BARS - 1), (True, RECENT_BARS - 20)])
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
        follows=[1, 1, 1, 1, 1, 0, 1],
        live=[0, 0, 1, 1, 1, 1, 0],
    )
    replayed, live = (record.scores(live=flag, recent=False) for flag in (False, True))
    assert (replayed.bars, replayed.unscored, live.bars, live.unscored) == (2, 0, 2, 1)


def test_missing_is_never_zero(forecasts):
    assert recorded(RETURNS[:1], forecasts[:1]).scores(live=True, recent=False) is None
    scores = recorded(RETURNS[:2], forecasts[:2], follows=[0, 0]).scores(live=True, recent=True)
    known = {name: value for name, value in asdict(scores).items() if value is not None}
    assert known == {"bars": 0, "unscored": 1, "signals": 0}


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(seed=st.integers(0, 99), cuts=st.lists(st.integers(0, BARS), max_size=12))
def test_batching_and_restoring_change_nothing(forecasts, seed, cuts):
    draws = np.random.default_rng(seed).random((3, BARS)) < 0.8
    flags, record = dict(zip(["issued", "follows", "live"], draws, strict=True)), Record()
    for start, end in pairwise([0, *sorted(cuts), BARS]):
        part = {name: values[start:end] for name, values in flags.items()}
        record = recorded(RETURNS[start:end], forecasts[start:end], record.copy(), **part)
    assert record.to_bytes() == recorded(RETURNS, forecasts, **flags).to_bytes()


def test_bytes_of_the_first_version_still_open():
    # Version 1, a live short signal pending, 18 figures of that forecast, then the books.
    books = np.zeros((22, 13))
    books[1] = [10, 1, 2, 4, 3, 12, 8, 10, 2.5, 10, 6, 2, 0.5]
    pending = np.array([1, 1, 1, -1], "<i8").tobytes() + bytes(8 * 18)
    record = Record(pending + books.astype("<f8").tobytes())
    scores = record.scores(live=True, recent=False)
    assert (scores.quantile_loss_ratio, scores.height_error_ratio) == (0.5, 0.25)
    assert (scores.coverage, scores.brier, scores.hit_rate) == (0.8, 0.25, 0.6)
    fall = replace(RETURNS[:1], prices=[[0, 0, -0.1, -0.1]])
    scores = recorded(fall, np.zeros(1, PREDICTION), record).scores(live=True, recent=False)
    assert (scores.bars, scores.signals, scores.signal_return) == (11, 3, pytest.approx(0.599))


def test_other_bytes_are_refused():
    with pytest.raises(ValueError, match="not a record"):
        Record(b"\xff" + Record().to_bytes()[1:])
