"""The test of touch rates, on simulated random walks whose true stops are known."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from nextbar.promise import check_promise, watched_chance
from nextbar.timeframes import DAY, HOUR

HORIZONS = (1, 5, 20)


def falls(bars, horizon, seed):
    """The furthest fall and rise of the bars after each, [2, bars]. Returns have fat tails."""
    closes = pd.Series(np.random.default_rng(seed).standard_t(5, bars + horizon).cumsum())
    ahead = closes.rolling(horizon)
    reaches = closes - ahead.min().shift(-horizon), ahead.max().shift(-horizon) - closes
    return np.array(reaches)[:, :bars]


@cache
def true_stop(horizon):
    return np.quantile(falls(1_000_000, horizon, 10**6), 0.95)


def share_of_verdicts_that_miss(horizon, tightness):
    counts = (
        (falls(3_000, horizon, seed) >= tightness * true_stop(horizon)) for seed in range(200)
    )
    return np.mean(
        [any(check_promise(n, 3_000, horizon).missed for n in each.sum(axis=1)) for each in counts]
    )


@pytest.mark.parametrize("horizon", HORIZONS)
def test_true_stops_are_seldom_said_to_miss_and_tight_ones_nearly_always(horizon):
    assert share_of_verdicts_that_miss(horizon, 1) <= 0.05
    assert share_of_verdicts_that_miss(horizon, 2 / 3) >= 0.9


@pytest.mark.parametrize("touches", [0, 10, 13, 14, 25, 37, 38, 500])
def test_the_test_is_the_exact_binomial_one(touches):
    often, seldom = binom.sf(touches - 1, 500, 0.05) < 0.01, binom.cdf(touches, 500, 0.05) < 0.01
    promise = check_promise(touches, 500, 1)
    assert promise.missed == ("too_often" if often else "too_seldom" if seldom else None)
    assert promise.low <= promise.rate <= promise.high


def test_no_touch_in_62_bars_is_no_miss():
    assert check_promise(0, 62, 1).missed is None


@pytest.mark.parametrize("step", [HOUR, DAY])
def test_a_year_of_true_stops_seldom_raises_the_alert(step):
    years, bars, alarmed = 300, 365 * DAY // step, set()
    for horizon in HORIZONS:
        window = max(500, 50 * horizon)
        chance = watched_chance(step, window, len(HORIZONS))
        misses = cache(lambda k, n, h=horizon, c=chance: check_promise(k, n, h, chance=c).missed)
        seen = np.minimum(np.arange(1, bars + 1), window)
        for year in range(years):
            totals = (falls(bars, horizon, year) >= true_stop(horizon)).cumsum(axis=1)
            totals[:, window:] -= totals[:, :-window].copy()
            cases = np.unique(totals * 2_000 + seen)
            if any(misses(*divmod(case, 2_000)) for case in cases.tolist()):
                alarmed.add(year)
    assert len(alarmed) < 0.01 * years


def test_the_alert_is_raised_by_a_fifth_of_20_bar_stops():
    assert check_promise(200, 1_000, 20, chance=watched_chance(DAY, 1_000, 3)).missed == "too_often"
