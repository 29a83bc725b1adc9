"""Stops and volatility from the average true range: the peer that horizons are scored against.

    ATR = Wilder's mean over 14 bars of the log true range
    quantile = ATR · that quantile of outcome / ATR
    volatility² = ATR² · the mean of summed squares / ATR²

The multiples come from all outcomes that had closed by then. They are counted in a histogram, so
that the state does not grow. A bad tick or a split would spoil them and flatter us, so outcomes
that an outlier has touched, in their bars or through their ATR, are left out of them. So are those
of bars that hold a close alone, which have no true range.
"""

import math

import numpy as np
from numpy.typing import NDArray

from nextbar_models.compiled import Float64s, Row, Rows, clip, dense, kernel, struct
from nextbar_models.config import HIGH, LOW, LogReturns
from nextbar_models.evaluation.outcomes import HIGH_LEVELS, OUTCOME, SIDE_LEVELS, write_outcome

OUTLIER = 12.0
"""A bar of so many times the usual size may be a bad tick or a split."""

_SPAN = 14
_OUTLIER_SHARE = 0.05  # of the ATR, below which an outlier no longer matters
_RANGELESS_SHARE = 0.8  # of the ATR; thin trading gives less, and closes alone give all
_FEWEST_OUTCOMES, _FEWEST_DISJOINT = 100, 5
# Bins are even in asinh(move / (ATR · √N · _UNIT)). Moves are outward, so few are negative.
_BINS, _NEGATIVE_BINS, _BIN_WIDTH, _UNIT = 64, 20, 0.125, 0.25
_ATR = 4
RING_COLUMNS = 5
"""For each of the last N bars, its four prices and then its ATR."""

# These are stored inside the record, so a change here needs a new `FORMAT`.
RISK_FORECAST = struct(
    low_quantiles=("<f4", SIDE_LEVELS), high_quantiles=("<f4", SIDE_LEVELS), volatility="<f4"
)
ATR_PEER = struct(
    bars="<i8",
    atr="<f8",
    capped_atr="<f8",  # with each outlier cut to OUTLIER times this
    outlier_part="<f8",
    rangeless_part="<f8",  # from bars whose high is their low
    ordinary_bars="<i8",  # since outliers last mattered
    outcomes="<i8",
    scaled_squares="<f8",
    falls=("<u4", _BINS),
    rises=("<u4", _BINS),
)


def atr_forecasts(log_returns: LogReturns, horizon: int) -> Rows:
    """[n] The peer's `RISK_FORECAST` at each bar's close. NaN until it has enough outcomes."""
    return peer_forecasts(log_returns, horizon)[0]


def peer_forecasts(
    log_returns: LogReturns, horizon: int, scales: Float64s | None = None
) -> tuple[Rows, NDArray[np.bool_]]:
    """The same, with `scales`, [n] positive sizes of a bar, in the place of ATR if they are given.

    Also gives which of the forecasts met an outcome that no outlier had touched.
    """
    count = len(log_returns)
    if scales is not None and scales.shape != (count,):
        raise ValueError(f"scales must have {count} items, not the shape {scales.shape}")
    forecasts, ordinary = np.zeros(count, RISK_FORECAST), np.zeros(count + horizon, np.bool_)
    state, ring = np.zeros(1, ATR_PEER), np.zeros((horizon, RING_COLUMNS))
    given, scratch = dense(() if scales is None else scales, np.float64), np.zeros(1, OUTCOME)
    _write_forecasts(state, ring, log_returns.prices, given, scratch, forecasts, ordinary)
    return forecasts, ordinary[horizon:]


@kernel
def _write_forecasts(
    states: Rows,
    ring: Float64s,
    prices: Float64s,
    scales: Float64s,
    scratch: Rows,
    forecasts: Rows,
    ordinary: NDArray[np.bool_],
) -> None:
    peer = states[0]
    for n in range(len(prices)):
        ordinary[n] = learn(peer, ring, prices[n], scratch[0])
        atr = peer.atr
        if len(scales):
            peer.atr = ring[n % len(ring), _ATR] = scales[n]
        write_forecast(peer, len(ring), forecasts[n])
        peer.atr = atr  # outliers are always judged by ATR, so all peers skip the same outcomes


@kernel
def learn(peer: Row, ring: Float64s, bar: Float64s, outcome: Row) -> bool:
    """Take a bar, and write the outcome that it completes. True if no outlier touched that."""
    horizon, slot = len(ring), peer.bars % len(ring)
    peer.bars += 1
    _update_atr(peer, bar)
    atr_then, ring[slot, _ATR] = ring[slot, _ATR], peer.atr
    for k in range(len(bar)):
        ring[slot, k] = bar[k]
    write_outcome(ring, slot + 1, horizon, outcome)
    if peer.ordinary_bars <= horizon:
        return False
    unit = atr_then * math.sqrt(horizon) * _UNIT
    peer.outcomes += 1
    peer.scaled_squares += outcome.squares / atr_then**2
    peer.falls[_bin(-outcome.low / unit)] += 1
    peer.rises[_bin(outcome.high / unit)] += 1
    return True


@kernel
def _update_atr(peer: Row, bar: Float64s) -> None:
    if not math.isfinite(bar.sum()):
        peer.ordinary_bars = 0
        return
    true_range = max(bar[HIGH], 0.0) - min(bar[LOW], 0.0)
    cap = OUTLIER * peer.capped_atr if peer.bars > _SPAN and peer.capped_atr > 0 else math.inf
    span = min(peer.bars, _SPAN)
    peer.atr += (true_range - peer.atr) / span
    peer.capped_atr += (min(true_range, cap) - peer.capped_atr) / span
    peer.outlier_part += ((true_range > cap) * true_range - peer.outlier_part) / span
    ordinary = span == _SPAN and peer.atr > 1e-9 and peer.outlier_part < _OUTLIER_SHARE * peer.atr
    peer.rangeless_part += ((bar[HIGH] == bar[LOW]) * true_range - peer.rangeless_part) / span
    ordinary = ordinary and peer.rangeless_part < _RANGELESS_SHARE * peer.atr
    peer.ordinary_bars = peer.ordinary_bars + 1 if ordinary else 0


@kernel
def _bin(move: float) -> int:
    return int(clip(math.asinh(move) / _BIN_WIDTH + _NEGATIVE_BINS, 0.0, _BINS - 1.0))


@kernel
def write_forecast(peer: Row, horizon: int, forecast: Row) -> None:
    known = peer.outcomes >= max(_FEWEST_OUTCOMES, _FEWEST_DISJOINT * horizon)
    if not known:
        forecast.low_quantiles[:] = forecast.high_quantiles[:] = forecast.volatility = math.nan
        return
    forecast.volatility = peer.atr * math.sqrt(peer.scaled_squares / peer.outcomes)
    unit = peer.atr * math.sqrt(horizon) * _UNIT
    for k in range(SIDE_LEVELS):  # the lows' levels mirror the highs'
        rank = HIGH_LEVELS[k] * peer.outcomes
        forecast.low_quantiles[SIDE_LEVELS - 1 - k] = -unit * _quantile(peer.falls[:], rank)
        forecast.high_quantiles[k] = unit * _quantile(peer.rises[:], rank)


@kernel
def _quantile(counts: Rows, rank: float) -> float:
    at = 0
    while rank > counts[at]:
        rank -= counts[at]
        at += 1
    return math.sinh((at + rank / counts[at] - _NEGATIVE_BINS) * _BIN_WIDTH)
