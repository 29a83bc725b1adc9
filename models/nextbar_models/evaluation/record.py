"""The track record of the forecasts that were really issued.

It counts rows that may have been pruned since, so its bytes must open for ever: a change of
`_STATE` needs a new `_VERSION` and a conversion from the old one. Each horizon's record follows
`_STATE` in the bytes, with a version of its own.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nextbar_models.compiled import Float64s, Row, Rows, dense, kernel, struct
from nextbar_models.evaluation.atr import OUTLIER
from nextbar_models.evaluation.horizon_record import HorizonRecord
from nextbar_models.forecast.distribution import QUANTILE_COUNT, QUANTILES, quantile_loss
from nextbar_models.forecast.prediction import PREDICTION
from nextbar_models.series import CLOSE, HIGH, LOW, OPEN, LogReturns

_VERSION = 2
_BLOCKS, _BLOCK_BARS = 10, 50
RECENT_BARS = _BLOCKS * _BLOCK_BARS
"""Recent scores cover at most this many forecasts; the oldest leave fifty at a time."""

_SUMS = 17
(
    _BARS,
    _UNSCORED,
    _LOSS,
    _NAIVE_LOSS,
    _HEIGHT_ERROR,
    _NAIVE_HEIGHT_ERROR,
    _COVERED,
    _MOVED,
    _BRIER,
    _CALLS,
    _HITS,
    _SIGNALS,
    _SIGNAL_RETURN,
    _OF_OUTLIERS,  # and three more: the outliers' part of each of the four losses
) = range(14)

_STATE = struct(
    version="<i8",
    # The forecast that waits for its bar.
    pending="<i8",
    origin="<i8",
    signal="<i8",
    expected_return="<f8",
    p_up="<f8",
    height="<f8",
    naive_height="<f8",
    quantiles=("<f8", QUANTILE_COUNT),
    naive_quantiles=("<f8", QUANTILE_COUNT),
    # By origin: replay, then live.
    overall=("<f8", (2, _SUMS)),
    blocks=("<f8", (2, _BLOCKS, _SUMS)),
    pruned=("<f8", (2, _SUMS)),  # of rows that were gone when it was last rebuilt
)
_HEADER = _VERSION.to_bytes(8, "little")
_BAND_LOW, _BAND_HIGH = QUANTILES.index(0.10), QUANTILES.index(0.90)
_Z_95 = 1.959964


@dataclass(frozen=True)
class Scores:
    """A record's scores. Ratios are to the naive forecast; below 1 is better. None is unknown."""

    bars: int
    unscored: int
    """Forecasts whose bar never came, came after a hole, or had no trading."""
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


class Record:
    """Running scores of issued forecasts: overall and recent sums, for live and replay rows.

    Its own are the next bar's scores. `horizons` holds those of stops and volatility.
    """

    def __init__(self, state: bytes | None = None) -> None:
        if state is None:
            state = _HEADER.ljust(_STATE.itemsize, b"\0")
        if state[:8] == (1).to_bytes(8, "little"):
            state = _from_version_1(state)
        if len(state) < _STATE.itemsize or state[:8] != _HEADER:
            raise ValueError("these bytes are not a record, or are from a newer version")
        self._bytes = bytearray(state[: _STATE.itemsize])
        self._state = np.frombuffer(self._bytes, _STATE)
        self.horizons: dict[int, HorizonRecord] = {}
        rest = memoryview(state)[_STATE.itemsize :]
        while rest:
            record = HorizonRecord(rest)
            self.horizons[record.horizon], rest = record, rest[len(record) :]

    def __reduce__(self) -> tuple[type["Record"], tuple[bytes]]:
        return Record, (self.to_bytes(),)

    def to_bytes(self) -> bytes:
        return b"".join(
            [self._bytes, *(self.horizons[n].to_bytes() for n in sorted(self.horizons))]
        )

    def copy(self) -> "Record":
        return Record(self.to_bytes())

    def opened(self, horizon: int) -> HorizonRecord:
        """That horizon's record, which is started if there is none."""
        if horizon not in self.horizons:
            self.horizons[horizon] = HorizonRecord.new(horizon)
        return self.horizons[horizon]

    def add(
        self,
        log_returns: LogReturns,
        forecasts: Rows,
        *,
        issued: ArrayLike,
        follows: ArrayLike,
        live: ArrayLike,
        cost: float,
    ) -> None:
        """Bar i scores the pending forecast if `follows[i]`, and else leaves it unscored.

        Then, if `issued[i]`, `forecasts[i]` is pending with the origin that `live[i]` names.
        """
        arrays = (dense(forecasts, PREDICTION), *(dense(a, bool) for a in (issued, follows, live)))
        if any(array.shape != log_returns.time.shape for array in arrays):
            raise ValueError(f"forecasts and flags must each have {len(log_returns)} elements")
        _add(self._state, log_returns.prices, float(cost), *arrays)

    def add_unscored(self, live: NDArray[np.bool]) -> None:
        """Counts a forecast that can never be scored for each flag, live or replay."""
        for origin in live.tolist():
            _add_unscored(self._state, int(origin))

    @property
    def pending(self) -> bool:
        """Whether a forecast waits for its bar."""
        return bool(self._state["pending"][0])

    def has_pruned(self, rows: int) -> bool:
        """Whether it counts forecasts beyond so many stored rows."""
        return bool(self._state["pruned"].any()) or self._count() > rows

    def keep_pruned(self, earlier: "Record", rows: Mapping[int, int]) -> None:
        """Takes over what an earlier record of the same span knows of rows that are gone.

        `rows` counts the stored ones by horizon.
        """
        for horizon in self.horizons.keys() & earlier.horizons.keys():
            self.horizons[horizon].keep_pruned(earlier.horizons[horizon], rows[horizon])
        self._state["pruned"] = earlier._state["pruned"]
        if earlier._count() > rows[1]:
            self._state["pruned"] += earlier._state["overall"] - self._state["overall"]

    def _count(self) -> int:
        return int(self._state["overall"][0, :, [_BARS, _UNSCORED]].sum()) + self.pending

    def scores(self, *, live: bool, recent: bool) -> Scores | None:
        """None until a forecast of that origin has met its bar or missed it."""
        state, origin = self._state[0], int(live)
        overall = state["overall"][origin] + state["pruned"][origin]
        sums = (state["blocks"][origin].sum(axis=0) if recent else overall).tolist()
        bars = sums[_BARS]
        if not bars + sums[_UNSCORED]:
            return None
        return Scores(
            int(bars),
            int(sums[_UNSCORED]),
            _ratio(sums[_LOSS], bars),
            _loss_ratio(sums, _LOSS),
            _ratio(sums[_HEIGHT_ERROR], bars),
            _loss_ratio(sums, _HEIGHT_ERROR),
            _ratio(sums[_COVERED], bars),
            _ratio(sums[_BRIER], sums[_MOVED]),
            _ratio(sums[_HITS], sums[_CALLS]),
            *_wilson(sums[_HITS], sums[_CALLS]),
            int(sums[_SIGNALS]),
            sums[_SIGNAL_RETURN] if sums[_SIGNALS] else None,
        )


def _ratio(above: float, below: float) -> float | None:
    return above / below if below else None


def _loss_ratio(sums: list[float], loss: int) -> float | None:
    """An outlier may be a bad tick or a split, so it can worsen a ratio but never improve it."""
    (ours, naive), outliers = sums[loss : loss + 2], sums[_OF_OUTLIERS + loss - _LOSS :]
    ratios = _ratio(ours, naive), _ratio(ours - outliers[0], naive - outliers[1])
    return max((ratio for ratio in ratios if ratio is not None), default=None)


def _from_version_1(state: bytes) -> bytes:
    """It had 13 sums, and none of pruned rows."""
    head = _STATE.fields["overall"][1]  # type: ignore[index]
    sums = np.frombuffer(state[head:], "<f8").reshape(2 + 2 * _BLOCKS, 13)
    widened = np.pad(sums, [(0, 2), (0, _SUMS - 13)])
    return _HEADER + state[8:head] + widened.tobytes()


def _wilson(hits: float, calls: float) -> tuple[float | None, float | None]:
    if not calls:
        return None, None
    centre, total = hits + _Z_95**2 / 2, calls + _Z_95**2
    reach = _Z_95 * math.sqrt(hits * (calls - hits) / calls + _Z_95**2 / 4)
    return max(0.0, (centre - reach) / total), min(1.0, (centre + reach) / total)


@kernel
def _add(
    states: Rows,
    prices: Float64s,
    cost: float,
    forecasts: Rows,
    issued: NDArray[np.bool],
    follows: NDArray[np.bool],
    live: NDArray[np.bool],
) -> None:
    state = states[0]
    for n in range(len(prices)):
        if state.pending:
            bar = prices[n]
            traded = bar[HIGH] > bar[LOW] or bar[CLOSE] != 0
            known = (
                follows[n]
                and traded
                and math.isfinite(bar[OPEN] + bar[HIGH] + bar[LOW] + bar[CLOSE])
            )
            for sums in (
                state.blocks[state.origin, _current_block(state, state.origin)],
                state.overall[state.origin],
            ):
                if known:
                    _score(state, bar, cost, sums)
                else:
                    sums[_UNSCORED] += 1
        state.pending = issued[n]
        if issued[n]:
            state.origin = live[n]
            _hold(state, forecasts[n])


@kernel
def _add_unscored(states: Rows, origin: int) -> None:
    state = states[0]
    state.blocks[origin, _current_block(state, origin), _UNSCORED] += 1
    state.overall[origin, _UNSCORED] += 1


@kernel
def _current_block(state: Row, origin: int) -> int:
    """The block of recent sums that the next outcome belongs to, emptied if it starts anew."""
    overall = state.overall[origin]
    count = int(overall[_BARS] + overall[_UNSCORED])
    block = count // _BLOCK_BARS % _BLOCKS
    if count % _BLOCK_BARS == 0:
        for i in range(_SUMS):
            state.blocks[origin, block, i] = 0
    return block


@kernel
def _hold(state: Row, forecast: Row) -> None:
    state.signal, state.p_up = forecast.signal, forecast.p_up
    state.expected_return = forecast.expected_return
    state.height, state.naive_height = forecast.expected_height, forecast.naive_height
    for k in range(QUANTILE_COUNT):
        state.quantiles[k] = forecast.quantiles[k]
        state.naive_quantiles[k] = forecast.naive_quantiles[k]


@kernel
def _score(pending: Row, prices: Float64s, cost: float, sums: Float64s) -> None:
    change, height = prices[CLOSE], prices[HIGH] - prices[LOW]
    sums[_BARS] += 1
    outlier = max(abs(change), height) > OUTLIER * max(
        pending.naive_height, pending.naive_quantiles[-1]
    )
    losses = (
        quantile_loss(pending.quantiles, change),
        quantile_loss(pending.naive_quantiles, change),
        abs(pending.height - height),
        abs(pending.naive_height - height),
    )
    for k in range(len(losses)):
        sums[_LOSS + k] += losses[k]
        sums[_OF_OUTLIERS + k] += outlier * losses[k]
    sums[_COVERED] += pending.quantiles[_BAND_LOW] <= change <= pending.quantiles[_BAND_HIGH]
    if change != 0:
        sums[_MOVED] += 1
        sums[_BRIER] += (pending.p_up - (change > 0)) ** 2
        sums[_CALLS] += pending.expected_return != 0
        sums[_HITS] += pending.expected_return * change > 0
    if pending.signal:
        sums[_SIGNALS] += 1
        sums[_SIGNAL_RETURN] += pending.signal * (change - prices[OPEN]) - cost
