"""What must hold of a forecaster's state, whatever the bars."""

import pickle
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from nextbar_models import (
    PREDICTION,
    Ensemble,
    Forecaster,
    LogReturns,
    ModelConfig,
    examples,
    train,
)
from tests.models.markets import HOURLY, market

BARS = 2_400
CONFIG = replace(HOURLY, inputs=1, horizons=(1, 2, 20, 21, 500))
seeded = settings(derandomize=True, deadline=None, max_examples=25, database=None)


def eventful(seed):
    """A market with signals, pauses, and an extra input that is sometimes missing."""
    random = np.random.default_rng(seed)
    time = 3_600 * random.choice([1, 2, 17], BARS, p=[0.8, 0.1, 0.1]).cumsum()
    inputs = np.where(random.random((BARS, 1)) < 0.2, np.nan, random.normal(size=(BARS, 1)))
    log_returns = market(BARS, seed, autocorrelation=0.4, clustering=0.4)
    return replace(log_returns, time=time, local_time=time, inputs=inputs)


def spliced(first, second, at):
    pairs = zip(vars(first[:at]).values(), vars(second[at:]).values(), strict=True)
    return LogReturns(*map(np.concatenate, pairs))


@pytest.fixture(scope="module")
def ensemble():
    return train(CONFIG, eventful(99), 2).ensemble


@seeded
@given(seed=st.integers(0, 9), cuts=st.lists(st.integers(0, BARS), max_size=12))
def test_batching_and_restoring_change_nothing(ensemble, seed, cuts):
    log_returns, whole, pieced = eventful(seed), Forecaster(CONFIG), Forecaster(CONFIG)
    expected, parts = whole.advance(log_returns, ensemble), []
    for start, end in pairwise([0, *sorted(cuts), BARS]):
        parts.append(pieced.advance(log_returns[start:end], ensemble))
        pieced = Forecaster(CONFIG, pieced.to_bytes())
    assert expected["signal"].any()
    assert np.concatenate(parts).tobytes() == expected.tobytes()
    assert pieced.to_bytes() == whole.to_bytes()
    assert pieced.bars_seen == BARS


def test_one_bar_at_a_time_equals_all_at_once(ensemble):
    log_returns, forecaster = eventful(0), Forecaster(CONFIG)
    singly = [forecaster.advance(log_returns[i : i + 1], ensemble).tobytes() for i in range(BARS)]
    assert b"".join(singly) == Forecaster(CONFIG).advance(log_returns, ensemble).tobytes()


@seeded
@given(at=st.integers(1, BARS - 1))
def test_later_bars_never_change_earlier_forecasts_or_features(ensemble, at):
    histories = eventful(0), spliced(eventful(0), eventful(1), at)
    ours, theirs = (Forecaster(CONFIG).advance(log_returns, ensemble) for log_returns in histories)
    assert ours[:at].tobytes() == theirs[:at].tobytes()
    assert (ours[at]["low_quantiles"] != theirs[at]["low_quantiles"]).any(axis=1).all()
    ours, theirs = (examples(CONFIG, log_returns).features for log_returns in histories)
    assert np.array_equal(ours[:at], theirs[:at])


@seeded
@given(
    wild=arrays(np.float64, (40, 6), elements=st.floats() | st.floats(-3, 3) | st.just(0.0)),
    at=st.sampled_from([0, 3, 400]),
    step=st.sampled_from([60, 300, 3_600, 14_400, 86_400, 604_800]),
)
def test_forecasts_are_finite_and_ordered_whatever_the_bars(ensemble, wild, at, step):
    log_returns, config = eventful(0)[:500], replace(CONFIG, step_seconds=step)
    log_returns.prices[at : at + 40], log_returns.volume[at : at + 40] = wild[:, :4], wild[:, 4]
    log_returns.inputs[at : at + 40] = wild[:, 5:]
    for model in (None, ensemble, train(config, log_returns, 1).ensemble):
        forecasts = Forecaster(config).advance(log_returns, model)
        for name in PREDICTION.names:
            next_bar_only = name in ("expected_return", "p_up")
            assert np.isfinite(forecasts[name][:, 0]).all()
            assert (np.isnan if next_bar_only else np.isfinite)(forecasts[name][:, 1:]).all()
        assert (np.abs(forecasts["p_up"][:, 0] - 0.5) < 0.5).all()
        assert_consistent(forecasts)


def assert_consistent(forecasts):
    closes, lows, highs = (forecasts[f"{kind}quantiles"] for kind in ("", "low_", "high_"))
    assert all((np.diff(quantiles) >= 0).all() for quantiles in (closes, lows, highs))
    assert (lows[..., 1:] <= closes[..., :4]).all()
    assert (highs[..., :4] >= closes[..., 3:]).all()
    for size in (forecasts["volatility"], forecasts["expected_height"]):
        assert (size > 0).all()
        assert (np.diff(size, axis=1) >= 0).all()
    assert (np.diff(lows, axis=1) <= 0).all()
    assert (np.diff(highs, axis=1) >= 0).all()


@pytest.mark.parametrize("duplicate", [Forecaster.copy, lambda f: pickle.loads(pickle.dumps(f))])
def test_a_copy_goes_its_own_way(duplicate):
    log_returns, original = market(200), Forecaster(HOURLY)
    original.advance(log_returns[:100], None)
    before, copy = original.to_bytes(), duplicate(original)
    copy.advance(log_returns[100:], None)
    assert original.to_bytes() == before
    original.advance(log_returns[100:], None)
    assert original.to_bytes() == copy.to_bytes()


@pytest.mark.parametrize(
    "change",
    [{"window": 9}, {"seed": 1}, {"hidden": (8,)}, {"step_seconds": 60}, {"horizons": (1, 5, 21)}],
)
def test_a_state_is_refused_under_another_config(change):
    with pytest.raises(ValueError, match="another config"):
        Forecaster(replace(HOURLY, **change), Forecaster(HOURLY).to_bytes())


def test_what_does_not_fit_is_refused_and_changes_nothing(ensemble):
    forecaster = Forecaster(CONFIG)
    before = forecaster.to_bytes()
    with pytest.raises(ValueError, match="another config"):
        Forecaster(CONFIG, before[:-1])
    with pytest.raises(ValueError, match="expected 1 extra inputs"):
        forecaster.advance(market(5), None)
    with pytest.raises(ValueError, match="not finite"):
        forecaster.advance(eventful(0), Ensemble(CONFIG, ensemble.weights * np.nan))
    with pytest.raises(ValueError, match="same 5 bars"):
        replace(market(5), volume=np.ones(4))
    assert forecaster.to_bytes() == before


def test_the_state_stays_small_on_the_finest_timeframe():
    assert len(Forecaster(ModelConfig(60, inputs=2)).to_bytes()) < 40_000
