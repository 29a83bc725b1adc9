"""Scores forecasts of stops and volatility bar by bar: ours and the peers', by the same rules."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nextbar.bars import Float64s, Times
from nextbar.timeframes import DAY
from nextbar_models import (
    FIRST_TRAINING,
    HIGH_QUANTILES,
    LOW_QUANTILES,
    LogReturns,
    outcomes,
    peer_forecasts,
)
from nextbar_models.compiled import Rows
from nextbar_models.config import CLOSE

PEERS = ("ATR", "EWMA", "constant")
LEVELS = np.array([*LOW_QUANTILES, *HIGH_QUANTILES])
EWMA_DECAY = 0.94
BAND = 0.05
"""A position is left alone until the forecast is this far off."""
TARGET_VOLATILITY = 0.10
"""Of the position, over a year."""
RISK_BARS = 20
"""The span over which a position's realised volatility is measured."""

_YEAR = 365.25 * DAY
_LARGEST_POSITION = 10  # times the constant's, since a halt takes ATR and EWMA to zero
_SMALLEST_SCALE = 1e-9

BarScores = dict[str, Float64s]
"""For each measure, a value for each scored bar, or NaN. The measure is their mean."""


@dataclass(frozen=True)
class Sample:
    """The bars of one series at which all have a forecast, and what followed each."""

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
        # Calibration sets the constant. Its scale is only a unit, from bars that are not scored.
        moves = np.abs(returns[returns != 0][: FIRST_TRAINING - 1])
        unit = np.full(len(returns), 2 * np.median(moves) if len(moves) else 1.0)
        atr, ordinary = peer_forecasts(log_returns, horizon)
        ewma, constant = (
            peer_forecasts(log_returns, horizon, np.maximum(scales, _SMALLEST_SCALE))[0]
            for scales in (np.sqrt(squares), unit)
        )
        known = (constant["volatility"] > 0) & np.isfinite(found["squares"])
        known &= pd.Series(halted).rolling(horizon).sum().shift(-horizon).to_numpy() < horizon
        known[: FIRST_TRAINING - 1] = False
        rows = np.flatnonzero(known)
        peers = dict(zip(PEERS, (atr, ewma, constant), strict=True))
        following = np.expm1(returns[rows + 1])
        time = log_returns.time[rows]
        return cls(rows, time, found[rows], following, ordinary[rows], peers, horizon)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def bars_a_year(self) -> float:
        return float(_YEAR * (len(self) - 1) / (self.time[-1] - self.time[0]))

    def touch_rates(self, forecasts: Rows) -> Float64s:
        """[10] `forecasts` has a row for every bar of the series."""
        return np.asarray(touched(stops_of(forecasts[self.rows]), self.outcomes).mean(axis=0))

    def scores(self, forecasts: Rows, cost: float) -> BarScores:
        """`forecasts` has a row for every bar of the series, and `cost` is a round trip's."""
        forecasts = forecasts[self.rows]
        least = self.peers["constant"]["volatility"][self.rows] / _LARGEST_POSITION
        volatility = np.maximum(forecasts["volatility"].astype(float), _SMALLEST_SCALE)
        target = TARGET_VOLATILITY * np.sqrt(self.horizon / self.bars_a_year)
        position = target / banded(np.maximum(volatility, least))
        gains, traded = position * self.next_return, np.abs(np.diff(position, prepend=position[0]))
        risk = np.sqrt(pd.Series(gains**2).rolling(RISK_BARS).mean().clip(lower=0).to_numpy())
        return {
            "stop_loss": stop_losses(stops_of(forecasts), self.outcomes),
            "volatility_loss": qlike(self.outcomes["squares"] / volatility**2),
            "risk_variation": np.abs(risk / max(np.nanmean(risk), _SMALLEST_SCALE) - 1),
            "turnover": traded / position.mean(),
            "net_return": self.bars_a_year * (gains - cost / 2 * traded),
        }


def stops_of(forecasts: Rows) -> Float64s:
    """[n, 10] The quantiles of the lowest low and the highest high, at LEVELS."""
    return np.hstack([forecasts["low_quantiles"], forecasts["high_quantiles"]]).astype(float)


def extremes_of(found: Rows) -> Float64s:
    """[n, 10] The outcome that each of LEVELS is about."""
    return np.repeat(np.column_stack([found["low"], found["high"]]), len(LOW_QUANTILES), axis=1)


def stop_losses(stops: Float64s, found: Rows) -> Float64s:
    """[n] The mean pinball loss of the ten levels."""
    misses = extremes_of(found) - stops
    return np.asarray(np.maximum(LEVELS * misses, (LEVELS - 1) * misses).mean(axis=1))


def touched(stops: Float64s, found: Rows) -> NDArray[np.bool_]:
    """[n, 10] Whether the bars reached each level."""
    outwards = np.repeat([-1, 1], len(LOW_QUANTILES))
    return np.asarray(outwards * (extremes_of(found) - stops) >= 0)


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
