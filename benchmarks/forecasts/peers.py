"""The standard models. Row i of each result forecasts bar i + 1.

Each is refitted at the bars where nextbar retrains, on all the bars up to there.
"""

from collections.abc import Callable, Iterator

import lightgbm
import numpy as np
import pandas as pd
from arch import arch_model
from scipy import signal, stats

from benchmarks.forecasts.histories import RETRAIN_EVERY, first_scored
from nextbar.research.peers import atr, blended_atr, seasonal_atr
from nextbar.timeframes import DAY
from nextbar_models import FIRST_TRAINING, QUANTILES, Examples, LogReturns
from nextbar_models.compiled import Float64s, Integers
from nextbar_models.features import targets

RANGE_PEERS: dict[str, Callable[[LogReturns, int], Float64s]] = {
    "ATR": lambda log_returns, _: atr(log_returns),
    "blended ATR": lambda log_returns, _: blended_atr(log_returns),
    "seasonal ATR": seasonal_atr,
}
"""The size of a coming bar at each bar's close, for a horizon."""

_HAR_SPANS = (1, 5, 22)
# Chosen on the tuning bars. A slot's season starts from this many bars of ordinary size.
_RETURN_PRIOR_BARS, _HEIGHT_PRIOR_BARS = 30, 5
_LEVEL_BARS = 500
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
        volatility, freedom = _garch_volatility(returns, rows, asymmetric=False)
        shape = stats.t.ppf(QUANTILES, freedom) * np.sqrt(1 - 2 / freedom)
        quantiles[rows] = np.outer(volatility[1:][rows], shape)
    return quantiles


def seasonal_gjr(returns: Float64s, slots: Integers) -> Float64s:
    """Quantiles by GJR-GARCH(1,1) on returns without their season, shaped as its past residuals."""
    quantiles = np.full((len(returns) - 1, len(QUANTILES)), np.nan)
    for rows in _spells(len(returns)):
        season = _season(np.abs(returns[: rows.start + 1]), slots, _RETURN_PRIOR_BARS)
        volatility, _ = _garch_volatility(returns / season, rows, asymmetric=True)
        scales = volatility * season[: len(volatility)]
        past = slice(_UNSETTLED_BARS, rows.start + 1)
        shape = np.quantile(returns[past] / scales[past], QUANTILES)
        quantiles[rows] = np.outer(scales[1:][rows], shape)
    return quantiles


def _garch_volatility(returns: Float64s, rows: slice, asymmetric: bool) -> tuple[Float64s, float]:
    """Each bar's volatility, up to the last that `rows` forecast, and t's degrees of freedom."""
    past = returns[: rows.start + 1]
    unit = past.std()  # the optimiser needs numbers of order one
    fit = arch_model(past / unit, mean="zero", o=int(asymmetric), dist="t").fit(disp="off")
    omega, alpha, beta, freedom = fit.params[["omega", "alpha[1]", "beta[1]", "nu"]]
    weights = alpha + fit.params.get("gamma[1]", 0.0) * (returns[rows] < 0)
    latest = [beta * fit.conditional_volatility[-1] ** 2]
    news = omega + weights * (returns[rows] / unit) ** 2
    variance = signal.lfilter([1], [1, -beta], news, zi=latest)[0]
    return unit * np.append(fit.conditional_volatility, np.sqrt(variance)), freedom


def har(heights: Float64s) -> Float64s:
    """Heights by least squares on the logs of the last 1, 5 and 22 bars' mean height."""
    said = np.full(len(heights) - 1, np.nan)
    for rows in _spells(len(heights)):
        said[rows] = _har(heights, rows, _HAR_SPANS)
    return said


def seasonal_har(heights: Float64s, slots: Integers) -> Float64s:
    """HAR on heights without their season, with a span of 120 bars too."""
    said = np.full(len(heights) - 1, np.nan)
    for rows in _spells(len(heights)):
        season = _season(heights[: rows.start + 1], slots, _HEIGHT_PRIOR_BARS)
        said[rows] = _har(heights / season, rows, (*_HAR_SPANS, 120)) * season[1:][rows]
    return said


def _har(heights: Float64s, rows: slice, spans: tuple[int, ...]) -> Float64s:
    means = [pd.Series(heights).rolling(span, min_periods=1).mean() for span in spans]
    floor = 0.02 * heights[: rows.start + 1].mean()  # some bars have no height
    logs = np.column_stack([np.ones(len(heights)), np.log(np.column_stack(means) + floor)])
    slopes = np.linalg.lstsq(logs[: rows.start], logs[1 : rows.start + 1, 1])[0]
    return np.asarray(np.exp(logs[rows] @ slopes) - floor)


def slots_of(local_time: Integers) -> Integers:
    """Each bar's minute of the day or, for daily bars, its day of the week."""
    minutes = local_time % DAY // 60
    return minutes if minutes.any() else local_time // DAY % 7


def _season(past_sizes: Float64s, slots: Integers, prior_bars: int) -> Float64s:
    """For every bar, the past's mean size in its slot, relative to the bars around each."""
    level = pd.Series(past_sizes).rolling(_LEVEL_BARS, min_periods=1, center=True).mean()
    relative = (past_sizes / level).fillna(1)
    past, length = slots[: len(past_sizes)], slots.max() + 1
    sums, counts = np.bincount(past, relative, length), np.bincount(past, minlength=length)
    return np.asarray(((sums + prior_bars) / (counts + prior_bars))[slots])


def multiplied(
    scales: Float64s, found: Float64s, bars: int, levels: Float64s, first: int
) -> Float64s:
    """The scale times each level's quantile of outcome / scale, over the outcomes that have closed.

    `found` has a column for each level, with the outcome of the `bars` after each row.
    Rows are forecast from `first` on.
    """
    said = np.full((len(scales) - 1, len(levels)), np.nan)
    multiples = found / scales[: len(found), None]
    for rows in _spells(len(scales), first):
        past = multiples[_UNSETTLED_BARS : rows.start - bars + 1]
        said[rows] = np.outer(scales[rows], list(map(np.quantile, past.T, levels)))
    return said


def boosted(known: Examples) -> tuple[Float64s, Float64s]:
    """Quantiles and heights by LightGBM, from nextbar's own features and scaled targets."""
    count = len(known.targets)
    quantiles, heights = np.full((count, len(QUANTILES)), np.nan), np.full(count, np.nan)
    for rows in _spells(count + 1):
        quantiles[rows] = np.sort(_trees(known, rows, targets.CLOSE, QUANTILES, _RETURN_ROUNDS))
        heights[rows] = _trees(known, rows, targets.HEIGHT, (0.5,), _HEIGHT_ROUNDS)[:, 0]
    return quantiles, heights


def _trees(
    known: Examples, rows: slice, target: int, levels: tuple[float, ...], rounds: int
) -> Float64s:
    reader = slice(_UNSETTLED_BARS, rows.start)
    units = np.ones(len(known.targets))
    if target == targets.HEIGHT:
        units = known.targets[:, 0, targets.HEIGHT_SCALE]
    labels = known.targets[reader, 0, target] / units[reader]
    data = lightgbm.Dataset(known.features[reader], labels, params=_TREES)
    models = (lightgbm.train(_TREES | {"alpha": level}, data, rounds) for level in levels)
    said = np.column_stack([model.predict(known.features[rows]) for model in models])
    return np.asarray(said * (units * known.scales[:, 0])[rows, None])


def _spells(bars: int, first: int | None = None) -> Iterator[slice]:
    """The rows that one fit forecasts, where any is scored. It knows the bar at their start."""
    for start in range(FIRST_TRAINING - 1, bars - 1, RETRAIN_EVERY):
        if start + RETRAIN_EVERY > (first or first_scored(bars) - 1):
            yield slice(start, min(start + RETRAIN_EVERY, bars - 1))
