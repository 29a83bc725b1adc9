import pickle
from dataclasses import replace

import numpy as np
import pytest

from nextbar_models import MEMBERS, TRAINING_BARS, Ensemble, Forecaster, examples, train
from nextbar_models.forecast.ensemble import new_member
from tests.models.markets import HOURLY, market

RETURNS = market(3_100, clustering=0.5)


@pytest.fixture(scope="module")
def served():
    """A forecaster 100 bars past the challengers' last bar."""
    forecaster = Forecaster(HOURLY)
    forecaster.advance(RETURNS[:2_500], None)
    forecaster.advance(RETURNS[2_500:], train(HOURLY, RETURNS[:2_500], MEMBERS).ensemble)
    return forecaster


def weights(log_returns, config=HOURLY):
    return train(config, log_returns, 1).ensemble.weights.tobytes()


def test_training_depends_on_the_bars_and_the_seed_alone():
    assert weights(RETURNS) == weights(pickle.loads(pickle.dumps(RETURNS)))
    assert weights(RETURNS) != weights(RETURNS, replace(HOURLY, seed=1))


def test_training_sees_only_the_newest_bars():
    log_returns = market(TRAINING_BARS + 50)
    assert weights(log_returns) == weights(log_returns[50:])


def test_the_newest_bars_are_learned_but_only_after_they_are_forecast():
    changed = market(3_100, clustering=0.5)
    changed.prices[-50:] *= 3
    usual, other = train(HOURLY, RETURNS, 1), train(HOURLY, changed, 1)
    assert np.array_equal(usual.held_out_time, RETURNS.time[-200:])
    assert np.array_equal(usual.held_out_losses[:-50], other.held_out_losses[:-50])
    assert (usual.held_out_losses[-50] != other.held_out_losses[-50]).all()
    assert not np.array_equal(usual.ensemble.weights, other.ensemble.weights)


def test_one_fresh_member_is_promoted_over_a_whole_ensemble(served):
    decision = served.judge(pickle.loads(pickle.dumps(train(HOURLY, RETURNS[:3_000], 1))))
    assert (decision.promoted, decision.bars) == (True, 200)
    assert decision.challenger_loss == pytest.approx(decision.champion_loss, rel=0.02)


def test_a_model_of_another_market_is_clearly_worse(served):
    other = market(3_100, clustering=0.5, autocorrelation=-0.9)
    other.prices[:] *= 0.44  # as volatile as the market that it is judged on
    other.prices[2_880:] = RETURNS.prices[2_880:]
    decision = served.judge(train(HOURLY, other, 1))
    assert (decision.promoted, decision.reason) == (False, "clearly_worse")
    assert decision.challenger_loss > decision.champion_loss


def test_the_first_challenger_is_compared_with_the_base_model():
    forecaster, challenger = Forecaster(HOURLY), train(HOURLY, RETURNS[:1_500], 1)
    forecaster.advance(RETURNS[:1_500], None)
    decision = forecaster.judge(challenger)
    assert (decision.promoted, decision.bars) == (True, 200)
    untrained = Forecaster(HOURLY)
    untrained.advance(RETURNS[:1_500], Ensemble(HOURLY, [new_member(HOURLY).weights]))
    assert decision.champion_loss == pytest.approx(untrained.judge(challenger).champion_loss)
    worse = replace(challenger, held_out_losses=2 * challenger.held_out_losses)
    assert forecaster.judge(worse).reason == "clearly_worse"


def test_a_model_that_is_not_finite_is_refused_even_as_the_first():
    sound = train(HOURLY, RETURNS[:300], 1)
    broken = replace(sound, ensemble=Ensemble(HOURLY, sound.ensemble.weights * np.nan))
    first, refused = Forecaster(HOURLY).judge(sound), Forecaster(HOURLY).judge(broken)
    assert (first.promoted, first.reason, first.champion_loss) == (True, "no_comparison", None)
    assert (refused.promoted, refused.reason) == (False, "not_finite")


def test_fresh_members_replace_the_oldest():
    old, fresh = (
        train(HOURLY, RETURNS[:400], MEMBERS).ensemble,
        train(HOURLY, RETURNS[:500], 2).ensemble,
    )
    assert np.array_equal(old.renewed(fresh).weights, [*old.weights[2:], *fresh.weights])
    assert len(fresh.renewed(fresh).weights) == MEMBERS


@pytest.mark.parametrize("shape", [(2, 10), (10,), ()])
def test_weights_of_the_wrong_shape_are_refused(shape):
    with pytest.raises(ValueError, match="must have the shape"):
        Ensemble(HOURLY, np.zeros(shape))


def test_examples_cut_from_a_longer_history_are_those_of_the_shorter_one():
    cut = examples(HOURLY, RETURNS).through(int(RETURNS.time[699]))
    np.testing.assert_equal(vars(cut), vars(examples(HOURLY, RETURNS[:700])))
