"""Each forecast's losses and touches, at the horizons that the benchmarks report."""

import numpy as np
import pandas as pd

from nextbar.research import scoring
from nextbar_models import QUANTILES, LogReturns, outcomes
from nextbar_models.compiled import Float64s, Rows
from nextbar_models.config import CLOSE, HIGH, LOW

HORIZONS = (1, 5, 20)
STOP_ERRORS = {f"Stop error, {bars}": bars for bars in HORIZONS}
VOLATILITY_LOSS, QUANTILE_LOSS, HEIGHT_ERROR = "Volatility loss", "Quantile loss", "Height error"
TOUCHED = {"low_q01": 0, "low_q05": 1, "high_q95": 8, "high_q99": 9}

FORECAST = np.dtype(
    [
        ("quantiles", "f4", len(QUANTILES)),
        ("expected_height", "f4"),
        ("low_quantiles", "f4", len(scoring.LEVELS) // 2),
        ("high_quantiles", "f4", len(scoring.LEVELS) // 2),
        ("volatility", "f4"),
    ]
)
"""The fields of a prediction that are scored."""


def quantile_losses(quantiles: Float64s, returns: Float64s) -> Float64s:
    errors, levels = returns[:, None] - quantiles, np.array(QUANTILES)
    return np.asarray(np.maximum(levels * errors, (levels - 1) * errors).mean(axis=1))


def losses_of(log_returns: LogReturns, predicted: Rows) -> pd.DataFrame:
    """A column for each score. Row i is issued at bar i's close, as in `predicted`.

    NaN where there is no forecast, or its bars have not all closed.
    """
    found = [outcomes(log_returns, bars)[:-1] for bars in HORIZONS]
    stop_errors = {
        score: scoring.stop_losses(scoring.stops_of(predicted[:, column]), found[column])
        for column, score in enumerate(STOP_ERRORS)
    }
    prices, next_bar = log_returns.prices[1:], predicted[:, 0]
    variance = predicted["volatility"][:, -1].astype(float) ** 2
    others = {
        VOLATILITY_LOSS: scoring.qlike(found[-1]["squares"] / variance),
        QUANTILE_LOSS: quantile_losses(next_bar["quantiles"], prices[:, CLOSE]),
        HEIGHT_ERROR: np.abs(next_bar["expected_height"] - (prices[:, HIGH] - prices[:, LOW])),
    }
    return pd.DataFrame(stop_errors | others)


def ratios(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.Series:
    """Each score's ratio, on the rows where they have a loss. NaN if we lack one there."""
    return ours.where(theirs.notna(), 0).sum(skipna=False) / theirs.sum()


def touched(log_returns: LogReturns, predicted: Rows, bars: int) -> pd.DataFrame:
    """100 where a level of TOUCHED was reached, or 0. `predicted` is of one horizon."""
    found = outcomes(log_returns, bars)[:-bars]
    reached = scoring.touched(scoring.stops_of(predicted)[: len(found)], found)
    return pd.DataFrame({name: 100.0 * reached[:, level] for name, level in TOUCHED.items()})


def touch_rates(log_returns: LogReturns, predicted: Rows, first: int) -> pd.Series:
    """In percent, by horizon and level, from the row `first` on."""
    return pd.concat(
        {
            bars: touched(log_returns, predicted[:, column], bars).iloc[first:].mean()
            for column, bars in enumerate(HORIZONS)
        }
    )


def touch_rows(rates: pd.DataFrame) -> list[tuple[object, ...]]:
    """A table's rows, from a row of `touch_rates` for each name: the name, horizon and rates."""
    return [
        (name, bars, *(f"{rate:.2f}" for rate in row[bars]))
        for name, row in rates.iterrows()
        for bars in HORIZONS
    ]
