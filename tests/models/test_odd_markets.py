"""Simulated markets that are unlike most, each with a known right answer, through `replay`."""

import numpy as np
import pandas as pd
import pytest

from tests.models.replaying import HORIZON, PRICES, replayed

TICKS = 40

FORMS = [(1, "B", False), (2, "D", True), (3, "h", False)]
in_three_forms = pytest.mark.parametrize(("seed", "frequency", "mirrored"), FORMS)


def paths_of(sizes, seed, start=50.0):
    """The prices within bars whose returns have the standard deviations `sizes`."""
    moves = np.random.default_rng(seed).normal(size=(len(sizes), TICKS)) * sizes[:, None]
    logs = np.cumsum(moves / TICKS**0.5).reshape(-1, TICKS)
    return start * np.exp(np.column_stack([np.append(0, logs[:-1, -1]), logs]))


def bars_of(paths, frequency, mirrored=False):
    """One bar from each row of prices, or of their inverses."""
    paths = 1 / paths if mirrored else paths
    prices = np.column_stack([paths[:, 0], paths.max(axis=1), paths.min(axis=1), paths[:, -1]])
    index = pd.date_range("2016-01-04", periods=len(paths), freq=frequency, tz="UTC")
    return pd.DataFrame(prices, index, PRICES).assign(volume=100.0)


def volatility_to_realised(rows):
    return np.sqrt(np.mean(rows["volatility"] ** 2) / rows["squares"].mean())


def assert_within(factor, ratios):
    assert 1 / factor < np.min(ratios) <= np.max(ratios) < factor


@in_three_forms
def test_sizes_and_stops_follow_a_peg_that_breaks_by_the_second_bar(seed, frequency, mirrored):
    paths = paths_of(np.repeat([0.0005, 0.012], [800, 100]), seed)
    paths[800] *= np.linspace(1, 0.85, TICKS + 1)
    paths[801:] *= 0.85
    rows, right = replayed(bars_of(paths, frequency, mirrored)), 0.012 * HORIZON**0.5
    assert rows.loc[800:801, "volatility"].min() > right / 2  # in doubt, the smaller size
    after = rows.loc[802:840]
    assert_within(2, after["volatility"] / right)
    assert_within(2, after["low_q05"] / (-1.96 * right))
    assert_within(2, after["high_q95"] / (1.96 * right))


def split(paths):
    paths[800:] /= 2


def bad_close(paths):
    paths[799, -1] *= 0.85


def bad_bar(paths):
    paths[799] *= 0.85


def bad_low(paths):
    paths[799, TICKS // 2] *= 0.85


@pytest.mark.parametrize("accident", [split, bad_close, bad_bar, bad_low])
@in_three_forms
def test_a_split_or_an_undone_bad_tick_is_not_taken_for_a_break(
    accident, seed, frequency, mirrored
):
    clean, spoiled = (paths_of(np.full(860, 0.0005), seed) for _ in range(2))
    accident(spoiled)
    usual, after = (replayed(bars_of(paths, frequency, mirrored)) for paths in (clean, spoiled))
    for name in ("volatility", "low_q05", "high_q95"):
        assert_within(1.5, (after[name] / usual[name]).loc[800:])


def coarse_tick(seed):
    """A price of about 25 ticks, which stays on one of them through most bars."""
    return np.round(paths_of(np.full(2_500, 0.002), seed, start=25.3)) * 1e-8


@pytest.mark.parametrize(
    ("seed", "frequency", "mirrored"),
    [(1, "min", False), (2, "h", True), (3, "D", False), (6, "h", True)],
)
def test_a_coarse_tick_is_not_taken_to_move_on_every_bar(seed, frequency, mirrored):
    rows = replayed(bars_of(coarse_tick(seed), frequency, mirrored)).loc[300:]
    assert_within(1.5, volatility_to_realised(rows))
    assert rows["low_q05"].median() > 1.5 * rows["lowest"].min()
    assert rows["high_q95"].median() < 1.5 * rows["highest"].max()
    assert rows[["long_stopped", "short_stopped"]].to_numpy().mean() < 0.1


def sticky_prices(seed):
    """Closes of 1% a bar that are marked anew on one bar in five."""
    closes = paths_of(np.full(1_500, 0.01), seed)[:, -1:]
    marked = np.random.default_rng(seed + 1).random(len(closes)) < 0.2
    return closes[np.maximum.accumulate(marked * np.arange(len(closes)))]


@in_three_forms
def test_sticky_prices_have_the_volatility_of_the_price_beneath(seed, frequency, mirrored):
    rows = replayed(bars_of(sticky_prices(seed), frequency, mirrored)).loc[300:]
    assert_within(1.5, rows["volatility"].median() / (0.01 * HORIZON**0.5))


def test_stops_hold_on_sticky_prices():
    """The forms are pooled, since each holds only 60 independent outcomes."""
    rows = pd.concat(
        replayed(bars_of(sticky_prices(seed), *form)).loc[300:] for seed, *form in FORMS
    )
    assert 0.02 < rows[["long_stopped", "short_stopped"]].to_numpy().mean() < 0.09


@in_three_forms
def test_a_halt_does_not_shrink_the_bands(seed, frequency, mirrored):
    paths = paths_of(np.full(800, 0.01), seed)
    halt = np.full((150, TICKS + 1), paths[599, -1])
    rows = replayed(bars_of(np.vstack([paths[:600], halt, paths[600:]]), frequency, mirrored))
    for name in ("volatility", "low_q05", "high_q95"):
        assert (rows.loc[600:750, name] / rows.loc[599, name]).min() > 0.8


@in_three_forms
def test_volatility_follows_a_stablecoin_that_settles_within_a_year(seed, frequency, mirrored):
    scatter = np.repeat([0.004, 0.0002], [600, 900])[:, None]
    paths = 1 + np.random.default_rng(seed).normal(size=(1_500, 12)) * scatter
    rows = replayed(bars_of(paths, frequency, mirrored))
    for stretch in (rows.loc[965:1_065], rows.tail(365)):
        assert_within(1.5, volatility_to_realised(stretch))


@in_three_forms
def test_the_bands_of_a_cash_fund_follow_its_drift_within_a_year(seed, frequency, mirrored):
    earned = 0.00012 * np.maximum(np.arange(1_700) - 800, 0)
    paths = paths_of(np.full(1_700, 0.00008), seed) * np.exp(earned)[:, None]
    rows = replayed(bars_of(paths, frequency, mirrored)).loc[1_052:]
    assert rows["long_stopped"].mean() < 0.15
    assert rows["short_stopped"].mean() < 0.15
    # Bands that were merely wide would pass those, but would not hold the median close.
    assert_within(1.5, rows["q50"].median() / (0.00012 * HORIZON * (-1 if mirrored else 1)))


@pytest.mark.parametrize("lowered", [0.0, np.nan])
def test_stops_hold_on_a_quarterly_flag_from_the_ninth_on(lowered):
    large, stopped = np.arange(2_600) % 63 == 62, []
    announces = np.roll(large, -1)
    for seed in range(8):
        bars = bars_of(paths_of(np.where(large, 0.04, 0.01), seed), "B")
        bars["earnings"] = np.where(announces, 1.0, lowered)
        rows = replayed(bars, horizon=1, features=["earnings"])
        stopped.append(rows.loc[np.flatnonzero(announces)[8:], ["long_stopped", "short_stopped"]])
    assert 0.03 < np.mean(stopped) < 0.08
