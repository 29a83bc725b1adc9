"""The scores of forecasts: what one outcome adds to the sums, and the figures that sums give."""

import math
from dataclasses import dataclass
from typing import Self

from nextbar_models.compiled import Float64s, Row, kernel, struct
from nextbar_models.config import CLOSE, HIGH, LOW, OPEN
from nextbar_models.evaluation.atr import OUTLIER
from nextbar_models.evaluation.outcomes import (
    SIDE_LEVELS,
    quantile_loss,
    stop_loss,
    volatility_loss,
)
from nextbar_models.forecast.distribution import HIGH_QUANTILES, LOW_QUANTILES, QUANTILES

TOUCH_RATES = {f"low_q{level * 100:02.0f}": level for level in LOW_QUANTILES} | {
    f"high_q{level * 100:.0f}": round(1 - level, 2) for level in HIGH_QUANTILES
}
"""How often each level is touched when it is calibrated."""

BAND_LOW, BAND_HIGH = QUANTILES.index(0.10), QUANTILES.index(0.90)
_Z_95 = 1.959964

# Ours over all outcomes. Then ours and the peer's where both forecast, with outliers kept apart.
_LOSS = struct(total="<f8", ours="<f8", peer="<f8", our_outliers="<f8", peer_outliers="<f8")
SUMS = struct(
    bars="<f8",
    unscored="<f8",
    covered="<f8",
    moved="<f8",
    stop=_LOSS,
    volatility=_LOSS,
    touches=("<f8", len(TOUCH_RATES)),
    # Horizon 1 adds these. They have their own counts, since a row may have no extremes.
    next_bar=struct(
        bars="<f8",
        unscored="<f8",
        covered="<f8",
        moved="<f8",
        quantiles=_LOSS,
        height=_LOSS,
        brier="<f8",
        calls="<f8",
        hits="<f8",
        signals="<f8",
        signal_return="<f8",
    ),
)
"""These are stored in this order. A new sum goes last, and is zero in older records."""


@dataclass(frozen=True)
class HorizonScores:
    """One horizon's scores. Ratios are to ATR's loss; below 1 is better. None is unknown."""

    bars: int
    unscored: int
    """Forecasts whose bars went missing, or were all part of a halt."""
    touch_rates: dict[str, float] | None
    """For each of `low_q01` to `high_q99`, the share of forecasts whose bars reached it."""
    stop_loss: float | None
    """The mean pinball loss of those ten levels."""
    stop_loss_ratio: float | None
    volatility_loss: float | None
    """QLIKE, over outcomes in which the close moved."""
    volatility_loss_ratio: float | None
    coverage: float | None
    """The share of last closes from q10 to q90."""

    @classmethod
    def of(cls, sums: Row) -> Self:
        bars = sums["bars"]
        touches = zip(TOUCH_RATES, sums["touches"], strict=True)
        return cls(
            int(bars),
            int(sums["unscored"]),
            {name: float(count / bars) for name, count in touches} if bars else None,
            *_mean_and_ratio(sums["stop"], bars),
            *_mean_and_ratio(sums["volatility"], sums["moved"]),
            _mean(sums["covered"], bars),
        )


@dataclass(frozen=True)
class Scores:
    """The next bar's scores. Ratios are to the naive forecast; below 1 is better."""

    bars: int
    unscored: int
    """Forecasts whose bar never came, came after a hole, or was part of a halt."""
    quantile_loss: float | None
    quantile_loss_ratio: float | None
    height_error: float | None
    height_error_ratio: float | None
    coverage: float | None
    """The share of returns from q10 to q90."""
    brier: float | None
    """Of `p_up`, over bars that moved."""
    hit_rate: float | None
    """Of the sign of `expected_return`, over bars that moved; with Wilson's 95% interval."""
    hit_rate_low: float | None
    hit_rate_high: float | None
    signals: int
    signal_return: float | None
    """The sum of the signals' log returns from open to close, after costs."""

    @classmethod
    def of(cls, sums: Row) -> Self:
        bars, hits, calls = sums["bars"], float(sums["hits"]), float(sums["calls"])
        low, high = wilson(hits, calls) if calls else (None, None)
        return cls(
            int(bars),
            int(sums["unscored"]),
            *_mean_and_ratio(sums["quantiles"], bars),
            *_mean_and_ratio(sums["height"], bars),
            _mean(sums["covered"], bars),
            _mean(sums["brier"], sums["moved"]),
            _mean(hits, calls),
            low,
            high,
            int(sums["signals"]),
            float(sums["signal_return"]) if sums["signals"] else None,
        )


def _mean(total: float, count: float) -> float | None:
    return float(total / count) if count else None


def _mean_and_ratio(loss: Row, count: float) -> tuple[float | None, float | None]:
    """An outlier may be a bad tick or a split, so it can worsen a ratio but never improve it."""
    total, ours, peer, our_outliers, peer_outliers = loss.item()
    ratio = max(ours / peer, (ours + our_outliers) / (peer + peer_outliers)) if peer > 0 else None
    return _mean(total, count), ratio


def wilson(hits: float, calls: float) -> tuple[float, float]:
    """Wilson's 95% interval for the share of hits."""
    centre, total = hits + _Z_95**2 / 2, calls + _Z_95**2
    reach = _Z_95 * math.sqrt(hits * (calls - hits) / calls + _Z_95**2 / 4)
    return max(0.0, (centre - reach) / total), min(1.0, (centre + reach) / total)


@kernel
def score_outcome(row: Row, outcome: Row, ordinary: bool, sums: Row) -> None:
    """Adds the scores of `row.ours` and `row.band`, and those of `row.peer` if it is known."""
    sums.bars += 1
    sums.covered += row.band[0] <= outcome.close <= row.band[1]
    for k in range(SIDE_LEVELS):
        sums.touches[k] += outcome.low <= row.ours.low_quantiles[k]
        sums.touches[SIDE_LEVELS + k] += outcome.high >= row.ours.high_quantiles[k]
    _add_loss(sums.stop, stop_loss(row.ours, outcome), stop_loss(row.peer, outcome), ordinary)
    if outcome.squares > 0:  # QLIKE is infinite at zero, whatever was forecast
        sums.moved += 1
        ours, peer = volatility_loss(row.ours, outcome), volatility_loss(row.peer, outcome)
        _add_loss(sums.volatility, ours, peer, ordinary)


@kernel
def score_next_bar(forecast: Row, bar: Float64s, cost: float, sums: Row) -> None:
    """Adds the scores of a `PREDICTION`'s return, height, direction and signal."""
    change, height = bar[CLOSE], bar[HIGH] - bar[LOW]
    sums.bars += 1
    sums.covered += forecast.quantiles[BAND_LOW] <= change <= forecast.quantiles[BAND_HIGH]
    usual = max(forecast.naive_height, forecast.naive_quantiles[-1])
    ordinary = max(abs(change), height) <= OUTLIER * usual
    ours = quantile_loss(forecast.quantiles, change)
    _add_loss(sums.quantiles, ours, quantile_loss(forecast.naive_quantiles, change), ordinary)
    ours = abs(forecast.expected_height - height)
    _add_loss(sums.height, ours, abs(forecast.naive_height - height), ordinary)
    if change != 0:
        sums.moved += 1
        sums.brier += (forecast.p_up - (change > 0)) ** 2
        sums.calls += forecast.expected_return != 0
        sums.hits += forecast.expected_return * change > 0
    if forecast.signal:
        sums.signals += 1
        sums.signal_return += forecast.signal * (change - bar[OPEN]) - cost


@kernel
def _add_loss(loss: Row, ours: float, peer: float, ordinary: bool) -> None:
    loss.total += ours
    if math.isnan(peer):
        return
    if ordinary:
        loss.ours += ours
        loss.peer += peer
    else:
        loss.our_outliers += ours
        loss.peer_outliers += peer
