"""Scores forecasts of stops and volatility bar by bar: ours and the peers', by the same rules."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nextbar.bars import Float64s, Times
from nextbar.research.peers import blended_atr, seasonal_atr
from nextbar_models import (
    FIRST_FORECAST,
    HIGH_QUANTILES,
    LOW_QUANTILES,
    LogReturns,
    outcomes,
    peer_forecasts,
)
from nextbar_models.compiled import Rows
from nextbar_models.config import CLOSE

ATR_FORMS = ("ATR", "blended ATR", "seasonal ATR")
PEERS = (*ATR_FORMS, "EWMA", "constant")
LEVELS = np.array([*LOW_QUANTILES, *HIGH_QUANTILES])
EWMA_DECAY = 0.94
BAND = 0.05
"""A position is left alone until the forecast is this far off."""
TARGET_VOLATILITY = 0.10
"""Of the position, over a year."""
YEAR = 365.25 * 86_400

_LARGEST_POSITION = 10  # times the constant's, since a halt takes ATR and EWMA to zero
_SMALLEST_SCALE = 1e-9

BarScores = dict[str, Float64s]
"""The two losses, and the position's `gain` and `turnover`, at each scored bar, or NaN."""


@dataclass(frozen=True)
class Sample:
    """The bars of one series whose forecasts are scored, as in the record, and what followed."""

    rows: NDArray[np.intp]
    time: Times
    outcomes: Rows
    next_return: Float64s
    ordinary: NDArray[np.bool_]
    """False where an outlier touched the outcome or the peers' forecasts."""
    peers: dict[str, Rows]
    horizon: int

    @classmethod
    def of(cls, log_returns: LogReturns, horizon: int, halted: NDArray[np.bool_]) -> "Sample":
        """`halted` marks the bars of a halt. An outcome of those alone is left out."""
        returns, found = log_returns.prices[:, CLOSE], outcomes(log_returns, horizon)
        squares = pd.Series(returns**2).ewm(alpha=1 - EWMA_DECAY).mean().to_numpy()
        # Calibration sets the constant. Its scale is only a unit, from before its first forecast.
        moves = np.abs(returns[returns != 0][: 2 * FIRST_FORECAST])
        unit = np.full(len(returns), 2 * np.median(moves) if len(moves) else 1.0)
        atr, ordinary = peer_forecasts(log_returns, horizon)
        sizes = blended_atr(log_returns), seasonal_atr(log_returns, horizon), np.sqrt(squares), unit
        others = (
            peer_forecasts(log_returns, horizon, np.maximum(scales, _SMALLEST_SCALE))[0]
            for scales in sizes
        )
        known = np.isfinite(found["squares"])
        known &= pd.Series(halted).rolling(horizon).sum().shift(-horizon).to_numpy() < horizon
        known[: FIRST_FORECAST - 1] = False
        rows = np.flatnonzero(known)
        peers = dict(zip(PEERS, (atr, *others), strict=True))
        following = np.expm1(returns[rows + 1])
        time = log_returns.time[rows]
        return cls(rows, time, found[rows], following, ordinary[rows], peers, horizon)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def compared(self) -> NDArray[np.bool_]:
        """False until the peers have seen enough outcomes to forecast."""
        return np.asarray(self.peers["constant"]["volatility"][self.rows] > 0)

    def touches(self, forecasts: Rows) -> Float64s:
        """[n, 10] 1 where the bars reached a level, and NaN where there was no forecast."""
        stops = stops_of(forecasts[self.rows])
        outwards = np.repeat([-1, 1], len(LOW_QUANTILES))
        return np.where(
            np.isnan(stops), np.nan, outwards * (extremes_of(self.outcomes) - stops) >= 0
        )

    def scores(self, forecasts: Rows, cost: float) -> BarScores:
        """`forecasts` has a row for every bar of the series, and `cost` is a round trip's."""
        forecasts, held = forecasts[self.rows], self.compared
        volatility = np.maximum(forecasts["volatility"].astype(float), _SMALLEST_SCALE)
        gain, turnover = np.full((2, len(self)), np.nan)
        if held.sum() > 1:
            least = self.peers["constant"]["volatility"][self.rows] / _LARGEST_POSITION
            target = TARGET_VOLATILITY * np.sqrt(self.horizon / bars_a_year(self.time[held]))
            position = target / banded(np.maximum(volatility, least)[held])
            traded = np.abs(np.diff(position, prepend=position[0]))
            gain[held] = position * self.next_return[held] - cost / 2 * traded
            turnover[held] = traded / position.mean()
        misses = extremes_of(self.outcomes) - stops_of(forecasts)
        return {
            "stop_loss": np.maximum(LEVELS * misses, (LEVELS - 1) * misses).mean(axis=1),
            "volatility_loss": qlike(self.outcomes["squares"] / volatility**2),
            "gain": gain,
            "turnover": turnover,
        }


def bars_a_year(time: Times) -> float:
    return float(YEAR * (len(time) - 1) / (time[-1] - time[0])) if len(time) > 1 else np.nan


def stops_of(forecasts: Rows) -> Float64s:
    """[n, 10] The quantiles of the lowest low and the highest high, at LEVELS."""
    return np.hstack([forecasts["low_quantiles"], forecasts["high_quantiles"]]).astype(float)


def extremes_of(found: Rows) -> Float64s:
    """[n, 10] The outcome that each of LEVELS is about."""
    return np.repeat(np.column_stack([found["low"], found["high"]]), len(LOW_QUANTILES), axis=1)


def qlike(ratios: Float64s) -> Float64s:
    """z - ln z - 1 of realised over forecast variance. NaN at 0, where it is always infinite."""
    ratios = np.where(ratios > 0, ratios, np.nan)
    return np.asarray(ratios - np.log(ratios) - 1)


def banded(forecast: Float64s) -> Float64s:
    """The forecast as a bot uses it: unchanged until it is more than BAND off."""
    held = forecast.tolist()
    for row in range(1, len(held)):
        if abs(held[row] - held[row - 1]) <= BAND * held[row - 1]:
            held[row] = held[row - 1]
    return np.array(held)
