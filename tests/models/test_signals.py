import numpy as np
import pytest

from nextbar_models import REASONS, ModelConfig
from nextbar_models.evaluation.signal_test import E_PROCESS, THRESHOLD, open_trade, score_trade
from nextbar_models.forecast.distribution import SHAPE
from tests.models.markets import HOUR, market, walk


def reasons(forecasts):
    return {REASONS[code] for code in forecasts["reason"]}


@pytest.mark.parametrize("seed", range(4))
def test_a_random_walk_carries_no_signal(seed):
    forecasts = walk(market(6_000, seed, clustering=0.4))
    assert not forecasts["signal"].any()
    assert reasons(forecasts) <= {"return_not_feasible", "no_proven_edge"}


def test_bid_ask_bounce_can_be_forecast_but_is_no_edge():
    forecasts = walk(market(8_000, bounce=0.007))
    assert not forecasts["signal"].any()
    assert reasons(forecasts[4_000:]) == {"no_proven_edge"}


def test_a_move_that_is_over_by_the_open_is_no_edge():
    log_returns = market(6_000)
    log_returns.prices[1:] += 0.4 * log_returns.prices[:-1, 3:]
    forecasts = walk(log_returns)
    assert forecasts["return_feasible"][-1]
    assert not forecasts["signal"].any()


def test_a_true_edge_is_signalled():
    log_returns = market(16_000, autocorrelation=0.25)
    predicted, outcomes = walk(log_returns)[4_000:-1], log_returns.prices[4_001:, 3]
    signalled = predicted["signal"] != 0
    assert signalled.mean() > 0.5
    assert (predicted["signal"] * outcomes > 0)[signalled].mean() > 0.56
    assert (predicted["signal"] * predicted["expected_return"] > 0.0002)[signalled].all()
    assert reasons(predicted[signalled]) == {"edge"}
    assert "below_cost" in reasons(predicted[~signalled])


def test_an_edge_smaller_than_the_cost_is_not_signalled():
    forecasts = walk(market(7_000, autocorrelation=0.25), ModelConfig(HOUR, cost=0.008))
    assert not forecasts["signal"].any()


def test_the_signal_goes_flat_when_the_edge_fades():
    signals = walk(market(8_000, autocorrelation=np.where(np.arange(8_000) < 4_000, 0.3, 0)))[
        "signal"
    ]
    assert signals[3_500:4_000].any()
    assert not signals[5_200:].any()


def proved_trades(slopes, seed):
    """Which trades had proof, when moves are `slopes` times their forecasts, plus noise."""
    random, e_process, proved = np.random.default_rng(seed), np.zeros(1, E_PROCESS)[0], []
    for slope in slopes.tolist():
        forecast = random.normal(0, 0.35)
        open_trade(e_process, forecast, SHAPE, 0.0)
        proved.append(e_process["e_value"] >= THRESHOLD)
        score_trade(e_process, random.normal(slope * forecast), 0.0)
    return np.array(proved)


def test_the_proof_lapses_soon_after_the_edge_and_returns_with_it():
    slopes = np.repeat([1.0, 0.0, 1.0], 1_500)
    proved = np.array([proved_trades(slopes, seed) for seed in range(7)])
    assert proved[:, 1_000:1_500].mean() > 0.98
    assert np.median(proved[:, 1_500:3_000].sum(axis=1)) < 250
    assert proved[:, -300:].mean() > 0.98


def test_an_edge_that_steadily_pays_half_its_forecast_stays_proved():
    assert proved_trades(np.full(8_000, 0.5), 0)[3_000:].mean() > 0.95


def test_fair_trades_rarely_give_proof_however_often_one_looks():
    random, proved = np.random.default_rng(0), 0
    for _ in range(100):
        e_process = np.zeros(1, E_PROCESS)[0]
        open_trade(e_process, 1.0, SHAPE, 0.0)
        # Small frequent gains and rare large losses, which fool a test that clips losses.
        for move in np.where(random.random(1_000) < 0.1, -9.0, 1.0).tolist():
            score_trade(e_process, move, 0.0)
            if e_process["e_value"] >= THRESHOLD:
                proved += 1
                break
    assert proved <= 1
