"""A user's own features, on simulated markets."""

from dataclasses import replace

import numpy as np
import pytest

from nextbar_models import Forecaster, examples
from tests.models.markets import HOURLY, market, pinball, walk

ONE = replace(HOURLY, features=1)
BARS = market(600)
NOISE = np.random.default_rng(1).normal(size=(600, 1))


def forecasts(values):
    return walk(replace(BARS, features=values), ONE)


def test_a_flag_widens_the_band_of_the_bar_that_it_announces():
    bars = market(6_000, clustering=0.3)
    large = np.random.default_rng(1).random(len(bars)) < 0.04
    prices = bars.prices * np.where(large, 3, 1)[:, None]
    flags = np.append(large[1:], False)
    rows = flags & (np.arange(len(bars)) > 3_000)
    for column in (1.0 * flags, np.where(flags, 1, np.nan)):
        found = walk(replace(bars, prices=prices, features=column[:, None]), ONE)
        widths = found["quantiles"][:, 5] - found["quantiles"][:, 1]
        assert widths[rows].mean() > 2 * widths[~flags][3_000:].mean()


def test_noise_costs_little():
    bars = market(5_000, clustering=0.3)
    noisy = replace(bars, features=np.random.default_rng(1).normal(size=(len(bars), 8)))
    plain, with_noise = (
        pinball(found["quantiles"][2_000:-1], bars.prices[2_001:, 3])
        for found in (walk(bars), walk(noisy, replace(HOURLY, features=8)))
    )
    assert with_noise < 1.004 * plain


def test_later_values_change_no_earlier_forecast():
    other = np.vstack([NOISE[:450], 1e9 * NOISE[450:] ** 2])
    first, second = forecasts(NOISE), forecasts(other)
    assert first[:450].tobytes() == second[:450].tobytes()
    assert first[450:].tobytes() != second[450:].tobytes()


@pytest.mark.parametrize("scale", [2.0**-900, 2.0**900])
def test_the_unit_does_not_matter(scale):
    assert forecasts(scale * NOISE).tobytes() == forecasts(NOISE).tobytes()


def test_a_constant_reads_as_a_missing_feature_does():
    constant, missing = (forecasts(np.full((600, 1), value)) for value in (7.0, np.nan))
    assert constant.tobytes() == missing.tobytes()
    assert np.isfinite(missing["quantiles"]).all()


def test_wild_values_give_bounded_columns():
    wild = np.random.default_rng(1).choice([1e308, -1e308, 0, np.inf, np.nan], (600, 1))
    for values in (wild, np.exp(np.arange(600.0))[:, None]):
        assert np.abs(examples(ONE, replace(BARS, features=values)).features).max() < 10


def test_a_wrong_number_of_features_is_refused():
    with pytest.raises(ValueError, match="expected 1 features"):
        Forecaster(ONE).advance(BARS, None)
