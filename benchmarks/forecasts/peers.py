"""The standard models. Row i of each result forecasts bar i + 1.

Each is refitted at the bars where nextbar retrains, on all the bars up to there.
"""

from collections.abc import Iterator

import lightgbm
import numpy as np
import pandas as pd
from arch import arch_model
from scipy import signal, stats

from benchmarks.forecasts.histories import RETRAIN_EVERY, first_scored
from nextbar_models import FIRST_FORECAST, QUANTILES, Examples
from nextbar_models.compiled import Float64s
from nextbar_models.series import HIGH, LOW

_HAR_SPANS = (1, 5, 22)
_UNSETTLED_BARS = 20  # left out of nextbar's training too

# The best of four settings on the tuning bars. More rounds overfit returns.
_TREES = {
    "objective": "quantile",
    "learning_rate": 0.06,
    "num_leaves": 8,
    "min_data_in_leaf": 80,
    "feature_fraction": 0.5,
    "max_bin": 31,
    "num_threads": 1,
    "force_col_wise": True,
    "verbose": -1,
}
_RETURN_ROUNDS, _HEIGHT_ROUNDS = 30, 100


def garch(returns: Float64s) -> Float64s:
    """Quantiles by GARCH(1,1) with Student's t and zero mean."""
    quantiles = np.full((len(returns) - 1, len(QUANTILES)), np.nan)
    for rows in _spells(len(returns)):
        unit = returns[: rows.start + 1].std()  # the optimiser needs numbers of order one
        fit = arch_model(returns[: rows.start + 1] / unit, mean="zero", dist="t").fit(disp="off")
        omega, alpha, beta, freedom = fit.params
        latest = [beta * fit.conditional_volatility[-1] ** 2]
        news = omega + alpha * (returns[rows] / unit) ** 2
        variance = signal.lfilter([1], [1, -beta], news, zi=latest)[0]
        shape = stats.t.ppf(QUANTILES, freedom) * np.sqrt(1 - 2 / freedom)
        quantiles[rows] = unit * np.outer(np.sqrt(variance), shape)
    return quantiles


def har(heights: Float64s) -> Float64s:
    """Heights by least squares on the logs of the last 1, 5 and 22 bars' mean height."""
    means = [pd.Series(heights).rolling(span, min_periods=1).mean() for span in _HAR_SPANS]
    said = np.full(len(heights) - 1, np.nan)
    for rows in _spells(len(heights)):
        floor = 0.02 * heights[: rows.start + 1].mean()  # some bars have no height
        logs = np.column_stack([np.ones(len(heights)), np.log(np.column_stack(means) + floor)])
        slopes = np.linalg.lstsq(logs[: rows.start], logs[1 : rows.start + 1, 1])[0]
        said[rows] = np.exp(logs[rows] @ slopes) - floor
    return said


def atr(prices: Float64s) -> Float64s:
    """Wilder's mean of 14 bars' log true range, at each bar's close."""
    true_range = np.maximum(prices[:, HIGH], 0) - np.minimum(prices[:, LOW], 0)
    return np.maximum(pd.Series(true_range).ewm(alpha=1 / 14).mean().to_numpy(), 1e-9)


def atr_stops(ranges: Float64s, extremes: Float64s, bars: int, levels: Float64s) -> Float64s:
    """ATR times each level's quantile of extreme / ATR, over the outcomes that have closed."""
    stops = np.full((len(ranges) - 1, len(levels)), np.nan)
    multiples = extremes / ranges[: len(extremes), None]
    for rows in _spells(len(ranges)):
        past = multiples[_UNSETTLED_BARS : rows.start - bars + 1]
        stops[rows] = np.outer(ranges[rows], list(map(np.quantile, past.T, levels)))
    return stops


def boosted(known: Examples) -> tuple[Float64s, Float64s]:
    """Quantiles and heights by LightGBM, from nextbar's own features and scaled targets."""
    count = len(known.targets)
    quantiles, heights = np.full((count, len(QUANTILES)), np.nan), np.full(count, np.nan)
    for rows in _spells(count + 1):
        quantiles[rows] = np.sort(_trees(known, rows, 0, QUANTILES, _RETURN_ROUNDS))
        heights[rows] = _trees(known, rows, 1, (0.5,), _HEIGHT_ROUNDS)[:, 0]
    return quantiles, heights


def _trees(
    known: Examples, rows: slice, target: int, levels: tuple[float, ...], rounds: int
) -> Float64s:
    reader = slice(_UNSETTLED_BARS, rows.start)
    labels = known.targets[reader, target].copy()
    data = lightgbm.Dataset(known.features[reader], labels, params=_TREES)
    models = (lightgbm.train(_TREES | {"alpha": level}, data, rounds) for level in levels)
    said = np.column_stack([model.predict(known.features[rows]) for model in models])
    return np.asarray(said * known.scales[rows, target, None])


def _spells(bars: int) -> Iterator[slice]:
    """The rows that one fit forecasts, where any is scored. It knows the bar at their start."""
    for start in range(FIRST_FORECAST - 1, bars - 1, RETRAIN_EVERY):
        if start + RETRAIN_EVERY >= first_scored(bars):
            yield slice(start, min(start + RETRAIN_EVERY, bars - 1))
