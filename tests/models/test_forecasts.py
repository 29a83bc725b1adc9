"""How good the forecasts are on simulated markets, and that accidents do not spoil them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from nextbar_models import QUANTILES, Stage, examples
from nextbar_models.features.targets import CLOSE, HEIGHT
from tests.models.markets import DAY, HOUR, HOURLY, MONDAY, market, pinball, walk


def loss(forecasts, log_returns, start, end=-1, field="quantiles"):
    return pinball(forecasts[field][:-1][start:end], log_returns.prices[1:, 3][start:end])


def heights(log_returns):
    return log_returns.prices[:, 1] - log_returns.prices[:, 2]


def test_quantiles_and_heights_are_calibrated_and_beat_the_naive_forecast():
    log_returns = market(8_000, clustering=0.6)
    forecasts = walk(log_returns)
    predicted, returns, height = (
        forecasts[2_000:-1],
        log_returns.prices[2_001:, 3],
        heights(log_returns)[2_001:],
    )
    assert (returns[:, None] < predicted["quantiles"]).mean(axis=0) == pytest.approx(
        QUANTILES, abs=0.02
    )
    assert (height < predicted["expected_height"]).mean() == pytest.approx(0.5, abs=0.02)
    assert loss(forecasts, log_returns, 2_000) < loss(
        forecasts, log_returns, 2_000, field="naive_quantiles"
    )
    errors = [
        np.abs(predicted[field] - height).mean() for field in ("expected_height", "naive_height")
    ]
    assert errors[0] < 0.95 * errors[1]


def test_a_random_walk_is_forecast_almost_as_well_as_by_knowing_its_law():
    log_returns = market(6_000)
    forecasts = walk(log_returns)
    ideal = pinball(norm.ppf(QUANTILES, scale=0.01), log_returns.prices[2_001:, 3])
    assert loss(forecasts, log_returns, 2_000) < 1.01 * ideal
    brier = np.mean((forecasts["p_up"][2_000:-1] - (log_returns.prices[2_001:, 3] > 0)) ** 2)
    assert brier < 0.25 * 1.002


def test_the_opening_gap_gets_a_wide_band_and_an_ordinary_height():
    bar = np.arange(3_000)
    time = MONDAY + bar // 7 * DAY + bar % 7 * HOUR
    log_returns = replace(market(3_000), time=time, local_time=time)
    log_returns.prices[::7] += np.random.default_rng(1).normal(0, 0.04, (429, 1))
    predicted, before_open = walk(log_returns)[1_000:], bar[1_000:] % 7 == 6
    band, height = np.ptp(predicted["quantiles"], axis=1), predicted["expected_height"]
    assert band[before_open].mean() / band[~before_open].mean() == pytest.approx(17**0.5, rel=0.15)
    assert height[before_open].mean() / height[~before_open].mean() == pytest.approx(1, rel=0.1)


def test_the_fast_method_relearns_a_reversal_without_backprop():
    log_returns = market(12_000, autocorrelation=np.where(np.arange(12_000) < 4_000, 0.3, -0.3))

    def hit_rate(config):
        predicted = walk(log_returns, config)["expected_return"][-3_001:-1]
        return np.mean(predicted * log_returns.prices[-3_000:, 3] > 0)

    assert hit_rate(HOURLY) > 0.55 > 0.5 > hit_rate(replace(HOURLY, stages=~Stage.FAST))


def test_an_input_that_leads_is_used_even_when_often_missing():
    log_returns, random = market(4_000), np.random.default_rng(1)
    lead = np.roll(log_returns.prices[:, 3], -1) + random.normal(0, 0.015, 4_000)
    missing = random.random(4_000) < 0.3
    log_returns = replace(log_returns, inputs=np.where(missing, np.nan, lead)[:, None])
    predicted = walk(log_returns, replace(HOURLY, inputs=1))
    hits = (predicted["expected_return"] * np.roll(log_returns.prices[:, 3], -1) > 0)[2_000:-1]
    assert hits[~missing[2_000:-1]].mean() > 0.64
    assert predicted["return_feasible"][-1]


def split(log_returns):
    log_returns.prices[1_900] -= np.log(7)


def crash(log_returns):
    log_returns.prices[1_897:1_901] = [-0.05, 0, -0.3, -0.2]


def flat_stretch(log_returns):
    log_returns.prices[1_850:1_901] = 0


def hole(log_returns):
    log_returns.time[1_900:] += 24 * DAY  # local_time is the same array


def lost_volume(log_returns):
    log_returns.volume[1_900:] = np.nan


def closes_only_until_then(log_returns):
    log_returns.prices[:1_500, :3] = log_returns.prices[:1_500, 3:]


@pytest.mark.parametrize(
    "accident", [split, crash, flat_stretch, hole, lost_volume, closes_only_until_then]
)
def test_forecasts_recover_from_an_accident(accident):
    clean, spoiled = market(2_400, clustering=0.3), market(2_400, clustering=0.3)
    accident(spoiled)
    usual, after = walk(clean), walk(spoiled)
    assert loss(after, clean, 1_920, 2_000) < 1.12 * loss(usual, clean, 1_920, 2_000)
    assert loss(after, clean, 2_000) < 1.03 * loss(usual, clean, 2_000)


def test_three_hundred_bars_without_volume_give_sound_forecasts():
    log_returns = replace(market(800), volume=np.zeros(800))
    ideal = pinball(norm.ppf(QUANTILES, scale=0.01), log_returns.prices[301:, 3])
    assert loss(walk(log_returns), log_returns, 300) < 1.03 * ideal


def test_a_file_of_closes_is_forecast_to_have_no_height():
    log_returns = market(1_500)
    log_returns.prices[:, :3] = log_returns.prices[:, 3:]
    predicted = walk(log_returns)[-1]
    assert predicted["expected_height"] < 0.0002 < 0.005 < predicted["quantiles"][-1]
    assert not predicted["height_feasible"]


def test_examples_pair_each_bar_with_the_next():
    log_returns = market(500)
    known = examples(HOURLY, log_returns)
    outcomes = np.column_stack([log_returns.prices[:, 3], heights(log_returns)])[1:]
    targets = known.targets[:, 0, [CLOSE, HEIGHT]] * known.scales[:, :1]
    assert targets[10:] == pytest.approx(outcomes[10:], rel=1e-6)
