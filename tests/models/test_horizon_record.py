from dataclasses import asdict, replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from nextbar_models import (
    HIGH_QUANTILES,
    LOW_QUANTILES,
    PREDICTION,
    TOUCH_RATES,
    Record,
    atr_forecasts,
    outcomes,
)
from tests.models.markets import HOUR, market
from tests.models.recording import recorded

BARS = 2_000
RETURNS = market(BARS, clustering=0.3)
LEVELS = np.array([*LOW_QUANTILES, *HIGH_QUANTILES])


def constant(horizon, bars=BARS):
    forecasts, size = np.zeros(bars, PREDICTION), 0.01 * horizon**0.5
    forecasts["high_quantiles"] = size * np.array([0.6, 1.1, 1.6, 1.9, 2.5])
    forecasts["low_quantiles"] = -forecasts["high_quantiles"][:, ::-1]
    forecasts["quantiles"], forecasts["volatility"] = size * np.linspace(-2, 2, 7), size
    return forecasts


def scored(log_returns, forecasts, horizon, *, recent=False, **changes):
    record = recorded(log_returns, forecasts, horizon, **changes)
    return record.horizon_scores(horizon, live=True, recent=recent)


def levels(forecasts):
    return np.hstack([forecasts["low_quantiles"], forecasts["high_quantiles"]])


def extremes(found):
    return np.repeat(np.column_stack([found["low"], found["high"]]), 5, axis=1)


def stop_losses(quantiles, found):
    miss = extremes(found) - quantiles
    return np.maximum(LEVELS * miss, (LEVELS - 1) * miss).mean(axis=1)


def qlike(forecasts, found):
    z = found["squares"] / forecasts["volatility"].astype(float) ** 2
    return z - np.log(z) - 1


@pytest.mark.parametrize("horizon", [1, 7])
def test_outcomes_are_those_of_the_following_bars(horizon):
    _, high, low, change = RETURNS.prices.T
    close, found = change.cumsum(), outcomes(RETURNS, horizon)
    lows, highs, closes = (
        sliding_window_view((close - change + price)[1:], horizon) - close[:-horizon, None]
        for price in (low, high, change)
    )
    squares = sliding_window_view(change[1:] ** 2, horizon).sum(axis=1)
    expected = np.column_stack([lows.min(axis=1), highs.max(axis=1), closes[:, -1], squares])
    assert np.allclose(found[:-horizon].tolist(), expected, atol=1e-12)
    assert np.isnan(found[-horizon:].tolist()).all()
    assert np.isnan(outcomes(RETURNS[:5], 20)["low"]).all()


@pytest.mark.parametrize("horizon", [1, 20])
def test_the_peer_is_wilders_atr_times_the_quantiles_of_the_past(horizon):
    ranges = RETURNS.prices[:, 1].clip(min=0) - RETURNS.prices[:, 2].clip(max=0)
    atr = np.full(BARS, ranges[:14].mean())
    for n in range(14, BARS):
        atr[n] = (13 * atr[n - 1] + ranges[n]) / 14
    found, peer = outcomes(RETURNS, horizon), atr_forecasts(RETURNS, horizon)
    multiples, rows = extremes(found) / atr[:, None], np.arange(300, BARS - horizon, 5)
    exact = [
        atr[n] * np.quantile(multiples[13 : n - horizon + 1], LEVELS, 0).diagonal() for n in rows
    ]
    ours, theirs = (stop_losses(q, found[rows]).mean() for q in (levels(peer[rows]), exact))
    assert ours == pytest.approx(theirs, rel=0.003)
    scale = (found["squares"] / atr**2)[13:-horizon].mean()
    assert peer["volatility"][-1] == pytest.approx(atr[-1] * scale**0.5)
    assert atr_forecasts(RETURNS[:700], horizon).tobytes() == peer[:700].tobytes()


@pytest.mark.parametrize(
    ("horizon", "recent", "count"), [(1, False, 1_999), (5, True, 495), (20, True, 980)]
)
def test_scores_match_their_definitions(horizon, recent, count):
    rows = slice(BARS - horizon - count, BARS - horizon)
    ours, found = constant(horizon)[rows], outcomes(RETURNS, horizon)[rows]
    peer = atr_forecasts(RETURNS, horizon)[rows]
    known = np.isfinite(peer["volatility"])
    stops, sizes = stop_losses(levels(ours), found), qlike(ours, found)
    touched = (extremes(found) - levels(ours)) * np.repeat([-1, 1], 5) >= 0
    scores = asdict(scored(RETURNS, constant(horizon), horizon, recent=recent))
    assert scores.pop("touch_rates") == dict(zip(TOUCH_RATES, touched.mean(axis=0), strict=True))
    expected = {
        "bars": count,
        "unscored": 0,
        "stop_loss": stops.mean(),
        "stop_loss_ratio": stops[known].sum() / stop_losses(levels(peer), found)[known].sum(),
        "volatility_loss": sizes.mean(),
        "volatility_loss_ratio": sizes[known].sum() / qlike(peer, found)[known].sum(),
        "coverage": (abs(found["close"]) <= ours["quantiles"][:, 5]).mean(),
    }
    assert scores == pytest.approx(expected, rel=1e-5)


def test_a_forecast_waits_for_its_last_bar_and_one_without_extremes_is_not_counted():
    forecasts = constant(5, 20)
    assert scored(RETURNS[:5], forecasts[:5], 5) is None
    forecasts["volatility"][:3] = np.nan
    record = recorded(RETURNS[:20], forecasts, 5, live=np.arange(20) >= 10)
    books = [record.horizon_scores(5, live=live, recent=False) for live in (False, True)]
    assert [scores.bars for scores in books] == [7, 5]
    assert record.horizon_scores(1, live=False, recent=False).bars == 7
    assert record.scores(live=False, recent=False).bars == 10


@pytest.mark.parametrize("horizon", [1, 20])
@pytest.mark.parametrize("jumps", [[-2.3, 2.3], [-0.7]], ids=["bad tick", "split"])
def test_an_outlier_improves_no_ratio(horizon, jumps):
    prices = RETURNS.prices.copy()
    prices[600 : 600 + len(jumps)] += np.array(jumps)[:, None]
    # These forecasts ignore the outlier, while it inflates ATR for weeks.
    issued = (np.arange(BARS) < 560) | (np.arange(BARS) > 601)
    clean, damaged = (
        scored(bars, constant(horizon), horizon, issued=issued)
        for bars in (RETURNS, replace(RETURNS, prices=prices))
    )
    assert damaged.stop_loss_ratio > clean.stop_loss_ratio - 0.01
    assert damaged.volatility_loss_ratio > clean.volatility_loss_ratio - 0.03


def test_stops_count_across_an_unexpected_pause():
    bars, follows = RETURNS[:50], np.arange(50) != 30
    deadlines = np.where(np.arange(50) == 3, 0, bars.time + HOUR)
    scores = scored(bars, constant(5, 50), 5, deadlines=deadlines, follows=follows)
    assert (scores.bars, scores.unscored) == (44, 1)


@pytest.mark.parametrize(("halted", "unscored"), [(True, (1_100, 1_096)), (False, (0, 0))])
def test_flat_bars_are_unscored_only_in_a_halt_and_leave_every_score_finite(halted, unscored):
    prices, forecasts = RETURNS.prices.copy(), constant(5)
    prices[400:1_500], prices[1_800], forecasts["halted"][400:1_500] = 0, np.nan, halted
    record = recorded(replace(RETURNS, prices=prices), forecasts, 5)
    assert record.scores(live=True, recent=False).unscored == unscored[0] + 1
    assert record.horizon_scores(5, live=True, recent=False).unscored == unscored[1] + 5
    for recent in (False, True):
        scores = asdict(record.horizon_scores(5, live=True, recent=recent))
        assert np.isfinite([*scores.pop("touch_rates").values(), *scores.values()]).all()


@settings(max_examples=15, deadline=None)
@given(st.sets(st.integers(1, 699), max_size=8), st.sampled_from([1, 5, 20]))
def test_batching_and_storing_change_nothing(cuts, horizon):
    forecasts, record = constant(horizon, 700), Record(sorted({1, horizon}))
    for start, end in pairwise([0, *sorted(cuts), 700]):
        recorded(RETURNS[start:end], forecasts[start:end], horizon, record)
        record = Record.from_bytes(record.to_bytes())
    whole = recorded(RETURNS[:700], forecasts, horizon)
    assert record.to_bytes() == whole.to_bytes()
