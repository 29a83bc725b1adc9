"""Forecasts of several bars together, on simulated markets."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from nextbar_models import Ensemble, Forecaster, Stage, examples, train
from nextbar_models.config import LADDER
from nextbar_models.features.targets import LOW, WEIGHT
from nextbar_models.forecast.distribution import OUTPUTS, SPREAD, loss, output_count
from nextbar_models.forecast.ensemble import new_member
from nextbar_models.forecast.training import DistributionTrainer, blank_network
from tests.models.markets import DAY, HOUR, HOURLY, MONDAY, market


def lowest(log_returns, bars):
    """The lowest low of the bars after each, from its close."""
    closes = log_returns.prices[:, 3].cumsum()
    lows = sliding_window_view(closes[:-1] + log_returns.prices[1:, 2], bars)
    return lows.min(axis=1) - closes[:-bars]


def weekdays(bars):
    """Eight hourly bars a day, each day opening with a gap as large as all of them together."""
    log_returns, index = market(bars), np.arange(bars)
    time = MONDAY + index // 40 * 7 * DAY + index % 40 // 8 * DAY + (9 + index % 8) * HOUR
    log_returns.prices[::8] += np.random.default_rng(1).normal(0, 0.03, (len(index[::8]), 1))
    return replace(log_returns, time=time, local_time=time)


def with_calendar(log_returns):
    """All but the last 20 bars, knowing when the 20 after each open."""
    time = log_returns.time
    return replace(log_returns[:-20], upcoming=sliding_window_view(time[1:], 20) - time[:-20, None])


def test_stops_are_touched_as_often_as_they_say_with_or_without_a_night_ahead():
    log_returns = weekdays(16_000)
    ensemble = train(HOURLY, log_returns[:4_000], 2).ensemble
    forecasts = Forecaster(HOURLY).advance(log_returns, ensemble)
    for column, bars in enumerate(HOURLY.horizons):
        stops = forecasts["low_quantiles"][4_000:-bars, column, 1]
        touched = lowest(log_returns, bars)[4_000:] <= stops
        # Long horizons lean on a prior with fat tails, which this market lacks.
        assert touched.mean() == pytest.approx(0.05, abs=0.005 * bars**0.5)
        assert all(0.02 < touched[hour::8].mean() < 0.08 for hour in range(8))


def test_volatility_is_the_root_of_the_expected_squares():
    log_returns = market(6_000)
    forecasts = Forecaster(HOURLY).advance(log_returns, train(HOURLY, log_returns, 1).ensemble)
    expected = 0.01 * np.sqrt(HOURLY.horizons)
    assert forecasts["volatility"][1_000:].mean(axis=0) == pytest.approx(expected, rel=0.08)


def days(log_returns):
    time = MONDAY + DAY * np.arange(len(log_returns))
    return replace(log_returns, time=time, local_time=time)


def daily_volatility(log_returns, horizons=(20,)):
    """The baseline's. The base model adds about a tenth for jumps, which these markets lack."""
    forecaster = Forecaster(replace(HOURLY, step_seconds=DAY, horizons=horizons, stages=Stage(0)))
    return forecaster.advance(days(log_returns), None)["volatility"][:, -1]


@pytest.mark.parametrize("gap", [0.0, 0.02])
def test_daily_volatility_follows_a_change_in_the_share_of_gaps(gap):
    log_returns = market(3_000)
    log_returns.prices[1_500:] += np.random.default_rng(1).normal(0, gap, (1_500, 1))
    expected = np.hypot(0.01, gap) * 20**0.5
    assert daily_volatility(log_returns)[2_500:].mean() == pytest.approx(expected, rel=0.08)


def test_daily_volatility_counts_rare_jumps_at_their_mean_square():
    log_returns = market(3_000)
    log_returns.prices[::15, 1:] += 0.05 * (-1) ** np.arange(200)[:, None]
    log_returns.prices[:, 1] = log_returns.prices.max(axis=1)
    log_returns.prices[:, 2] = log_returns.prices.min(axis=1)
    expected = np.sqrt(20 * np.mean(log_returns.prices[:, 3] ** 2))
    assert daily_volatility(log_returns)[300:].mean() == pytest.approx(expected, rel=0.08)


def test_daily_volatility_rises_with_a_turbulent_week_but_little_with_one_jump():
    turbulent, jump = market(1_000), market(1_000)
    turbulent.prices[-5:] *= 4
    jump.prices[-1] -= 0.7
    usual = daily_volatility(market(1_000))[-1]
    assert daily_volatility(turbulent)[-1] > 1.6 * usual
    assert daily_volatility(jump)[-1] < 1.35 * usual


def test_daily_volatility_knows_that_a_quiet_weekend_is_coming():
    log_returns = market(2_100)
    log_returns.prices[np.arange(2_100) % 7 >= 5] *= 0.4
    by_weekday = daily_volatility(log_returns, (2,))[1_400:].reshape(-1, 7).mean(axis=0)
    assert by_weekday[4] / by_weekday[1] == pytest.approx(0.4, abs=0.1)


def test_daily_volatility_recovers_from_a_start_at_one_price():
    log_returns = market(400)
    log_returns.prices[:50] = 0
    volatility = daily_volatility(log_returns)
    assert (volatility > 0).all()
    assert volatility[300:].mean() == pytest.approx(0.01 * 20**0.5, rel=0.15)


def test_learned_pauses_foresee_the_same_bars_as_a_calendar():
    log_returns = weekdays(420)
    learned, told = (
        Forecaster(HOURLY).advance(known, None)["gap_seconds"]
        for known in (log_returns[:-20], with_calendar(log_returns))
    )
    assert np.array_equal(learned[200:], told[200:])
    assert told[39].tolist() == [64 * HOUR, 64 * HOUR, (64 + 2 * 16) * HOUR]


def test_a_calendar_foresees_an_early_close():
    log_returns = weekdays(2_000)
    log_returns.time[1_964:] += 3 * DAY
    told = with_calendar(log_returns)
    assert Forecaster(HOURLY).advance(told, None)["gap_seconds"][1_960, 1] == 3 * DAY


def test_an_outcome_is_a_target_only_once_its_last_bar_has_closed():
    log_returns = market(100)
    known = examples(HOURLY, log_returns)
    for column, bars in enumerate(LADDER):
        targets = known.targets[:, column]
        assert np.array_equal(targets[:, WEIGHT], np.arange(99) < 100 - bars)
        lows = (targets[:, LOW] * known.scales[:, column])[: 100 - bars]
        assert lows == pytest.approx(lowest(log_returns, bars), rel=1e-5)


def test_outcomes_with_a_bad_tick_or_mostly_a_halt_are_not_learned():
    log_returns = market(400)
    log_returns.prices[100, 2:], log_returns.prices[101] = -2.0, log_returns.prices[101] + 2.0
    log_returns.prices[200:240] = 0
    weights = examples(HOURLY, log_returns).targets[:380, -1, WEIGHT]
    # The first flat bar may be thin trading, so the halt starts with the second.
    assert np.flatnonzero(weights == 0).tolist() == [*range(81, 101), *range(191, 229)]


def test_no_held_out_bar_is_learned_before_it_is_forecast():
    usual, changed = market(3_000), market(3_000)
    changed.prices[-199:] *= 3  # all the compared bars but the first
    ours, theirs = (train(HOURLY, bars, 1).held_out_losses for bars in (usual, changed))
    assert np.isfinite(ours).all()
    assert np.array_equal(ours[0], theirs[0])
    assert (ours[1] != theirs[1]).any()


@pytest.mark.parametrize("column", range(3))
def test_a_challenger_that_is_clearly_worse_at_one_horizon_is_refused(column):
    log_returns, forecaster = market(2_000), Forecaster(HOURLY)
    forecaster.advance(log_returns, train(HOURLY, log_returns[:1_500], 1).ensemble)
    challenger = train(HOURLY, log_returns, 1)
    assert forecaster.judge(challenger).promoted
    challenger.held_out_losses[:, column] *= 2
    assert forecaster.judge(challenger).reason == "clearly_worse"


def test_calibration_widens_stops_that_a_model_sets_too_close():
    log_returns, narrow = market(12_000), new_member(HOURLY)
    narrow.matrices()[-1][-1, OUTPUTS + SPREAD] = -0.5
    forecasts = Forecaster(HOURLY).advance(log_returns, Ensemble(HOURLY, [narrow.weights]))
    touched = lowest(log_returns, 5) <= forecasts["low_quantiles"][:-5, 1, 1]
    assert touched[:400].mean() > 0.08
    assert touched[6_000:].mean() == pytest.approx(0.05, abs=0.012)


def test_a_horizon_longer_than_the_history_stays_near_the_root_of_time():
    config, log_returns = replace(HOURLY, horizons=(500,)), market(300)
    last = Forecaster(config).advance(log_returns, train(config, log_returns, 2).ensemble)[-1, 1]
    usual = 0.01 * 500**0.5
    assert last["volatility"] == pytest.approx(usual, rel=0.25)
    assert last["low_quantiles"][1] == pytest.approx(-1.96 * usual, rel=0.25)


@pytest.mark.parametrize("adds_to_base", [False, True])
def test_the_gradient_is_that_of_the_loss(adds_to_base):
    known, rows = examples(HOURLY, market(300)), slice(100, 164)
    inputs, targets = known.features[rows, :4].copy(), known.targets[rows]
    base = known.base[rows].reshape(64, -1) * adds_to_base
    network = blank_network((4, output_count(LADDER)))
    network.weights[:] = np.random.default_rng(0).normal(0, 0.15, len(network.weights))
    outputs = network.predict(inputs)
    outputs[:, :-1] += base

    def losses(outputs):
        return np.array(
            [
                sum(
                    loss(bars, said[rung * OUTPUTS :], float(said[-1]) * (bars == 1), wanted[rung])
                    for rung, bars in enumerate(LADDER)
                )
                for said, wanted in zip(outputs, targets, strict=True)
            ]
        )

    shifts = 1e-3 * np.eye(outputs.shape[1], dtype=np.float32)
    above, below = (
        np.array([losses(outputs + side * shift) - losses(outputs) for shift in shifts])
        / (side * 1e-3)
        for side in (1, -1)
    )
    smooth = np.flatnonzero(np.abs(above - below).max(axis=0) < 0.01)  # no step crosses a kink
    assert len(smooth) > 40
    measured = ((above + below)[:, smooth] / 2 @ np.column_stack([inputs, np.ones(64)])[smooth]).T
    trainer = DistributionTrainer(network, batch=64, decay=0.0, direction=True)
    columns = np.hstack([targets.reshape(64, -1), *[base] * adds_to_base])
    trainer.learn(inputs, columns, smooth, (0.0, 0.0))
    assert trainer.gradient / 64 == pytest.approx(measured.ravel() / 64, abs=1e-3)
