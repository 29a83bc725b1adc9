"""The track record of one horizon's stops, targets and volatility, against ATR's.

Like the record that holds it, its bytes must open for ever: a change of `_STATE` or `_PENDING`
needs a new `_VERSION` and a conversion from the old one.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nextbar_models.compiled import Float64s, Integers, Row, Rows, dense, kernel, struct
from nextbar_models.evaluation import atr
from nextbar_models.evaluation.atr import ATR_PEER, RING_COLUMNS, RISK_FORECAST
from nextbar_models.evaluation.outcomes import OUTCOME, SIDE_LEVELS, stop_loss, volatility_loss
from nextbar_models.forecast.distribution import HIGH_QUANTILES, LOW_QUANTILES, QUANTILES
from nextbar_models.forecast.prediction import PREDICTION
from nextbar_models.series import LogReturns

TOUCH_RATES = {f"low_q{level * 100:02.0f}": level for level in LOW_QUANTILES} | {
    f"high_q{level * 100:.0f}": round(1 - level, 2) for level in HIGH_QUANTILES
}
"""How often each level is touched when it is calibrated."""

_VERSION = 1
_BLOCKS, _BLOCK_ROWS, _BLOCK_DISJOINT = 5, 100, 10
_BAND_LOW, _BAND_HIGH = QUANTILES.index(0.10), QUANTILES.index(0.90)

# A loss has five sums: ours, then ours and ATR's over ordinary outcomes, then both over outliers.
_BARS, _UNSCORED, _COVERED, _MOVED, _STOP_LOSS, _VOLATILITY_LOSS, _TOUCHES = 0, 1, 2, 3, 4, 9, 14
_SUMS = _TOUCHES + len(TOUCH_RATES)

_STATE = struct(
    version="<i8",
    horizon="<i8",
    peer=ATR_PEER,
    # By origin: replay, then live.
    overall=("<f8", (2, _SUMS)),
    pruned=("<f8", (2, _SUMS)),  # of rows that were gone when it was last rebuilt
    blocks=("<f4", (2, _BLOCKS, _SUMS)),
)
_PENDING = struct(
    deadline="<i8",
    ours=RISK_FORECAST,
    peer=RISK_FORECAST,
    band=("<f4", 2),
    issued="u1",
    origin="u1",
    interrupted="u1",
)


@dataclass(frozen=True)
class HorizonScores:
    """One horizon's scores. Ratios are to ATR's loss; below 1 is better. None is unknown."""

    bars: int
    unscored: int
    """Forecasts whose bars went missing, or had no trading."""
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


class HorizonRecord:
    """Running scores of one horizon, and the forecasts that wait for their last bar."""

    def __init__(self, state: bytes | memoryview) -> None:
        """Reads one record from the start of `state`, and leaves what follows."""
        version, horizon = np.frombuffer(state, "<i8", 2).tolist()
        if version != _VERSION or horizon < 1 or len(state) < _size(horizon):
            raise ValueError("these bytes are not a horizon's record, or are from a newer version")
        self.horizon: int = horizon
        self._bytes = data = bytearray(state[: _size(horizon)])
        self._state = np.frombuffer(data, _STATE, 1)
        self._pending = np.frombuffer(data, _PENDING, horizon, _STATE.itemsize)
        start = _STATE.itemsize + self._pending.nbytes
        self._ring: Float64s = np.ndarray((horizon, RING_COLUMNS), "<f8", data, start)

    @classmethod
    def new(cls, horizon: int) -> "HorizonRecord":
        return cls(np.array([_VERSION, horizon], "<i8").tobytes().ljust(_size(horizon), b"\0"))

    def to_bytes(self) -> bytes:
        return bytes(self._bytes)

    def __len__(self) -> int:
        """Its size in bytes."""
        return len(self._bytes)

    def add(
        self,
        log_returns: LogReturns,
        forecasts: Rows,
        *,
        opens: ArrayLike,
        deadlines: ArrayLike,
        follows: ArrayLike,
        issued: ArrayLike,
        live: ArrayLike,
    ) -> None:
        """Bar i scores the forecast of N bars before, unless too many bars went missing.

        That is so if one of its bars did not come when expected (`follows`) and its last `opens`
        at its deadline or later. A forecast whose deadline is 0 is never scored.

        Then, if `issued[i]` and it has extremes, `forecasts[i]` waits with `deadlines[i]` and
        the origin that `live[i]` names. ATR learns from every bar, so none may be left out.
        """
        times = dense(opens, np.int64), dense(deadlines, np.int64)
        arrays = (
            dense(forecasts, PREDICTION),
            *times,
            *(dense(a, bool) for a in (follows, issued, live)),
        )
        if any(array.shape != log_returns.time.shape for array in arrays):
            raise ValueError(f"forecasts, times and flags must each have {len(log_returns)} items")
        scratch = np.empty(1, OUTCOME)
        _add(self._state, self._pending, self._ring, scratch, log_returns.prices, *arrays)

    def add_unscored(self, live: NDArray[np.bool]) -> None:
        """Counts a forecast that can never be scored for each flag, live or replay."""
        for origin in live.tolist():
            _add_unscored(self._state, int(origin))

    def keep_pruned(self, earlier: "HorizonRecord", rows: int) -> None:
        """Takes over what an earlier record of the same span knows beyond so many stored rows."""
        before = earlier._state
        self._state["pruned"] = before["pruned"]
        counted = before["overall"][0, :, [_BARS, _UNSCORED]].sum()
        if counted + np.count_nonzero(earlier._pending["issued"]) > rows:
            self._state["pruned"] += before["overall"] - self._state["overall"]

    def scores(self, *, live: bool, recent: bool) -> HorizonScores | None:
        """None until a forecast of that origin has met its last bar or missed it."""
        state, origin = self._state[0], int(live)
        if recent:
            sums = state["blocks"][origin].sum(axis=0, dtype=float).tolist()
        else:
            sums = (state["overall"][origin] + state["pruned"][origin]).tolist()
        bars = sums[_BARS]
        if not bars + sums[_UNSCORED]:
            return None
        touches = zip(TOUCH_RATES, sums[_TOUCHES:], strict=True)
        return HorizonScores(
            int(bars),
            int(sums[_UNSCORED]),
            {name: count / bars for name, count in touches} if bars else None,
            *_loss_and_ratio(sums, _STOP_LOSS, bars),
            *_loss_and_ratio(sums, _VOLATILITY_LOSS, sums[_MOVED]),
            sums[_COVERED] / bars if bars else None,
        )


def _size(horizon: int) -> int:
    return _STATE.itemsize + horizon * (_PENDING.itemsize + 8 * RING_COLUMNS)


def _loss_and_ratio(sums: list[float], at: int, count: float) -> tuple[float | None, float | None]:
    """An outlier may be a bad tick or a split, so it can worsen a ratio but never improve it."""
    total, ours, peer, our_outliers, peer_outliers = sums[at : at + 5]
    ratio = max(ours / peer, (ours + our_outliers) / (peer + peer_outliers)) if peer > 0 else None
    return total / count if count else None, ratio


@kernel
def _add(
    states: Rows,
    pending: Rows,
    ring: Float64s,
    scratch: Rows,
    prices: Float64s,
    forecasts: Rows,
    opens: Integers,
    deadlines: Integers,
    follows: NDArray[np.bool],
    issued: NDArray[np.bool],
    live: NDArray[np.bool],
) -> None:
    state, outcome = states[0], scratch[0]
    for n in range(len(prices)):
        row = pending[state.peer.bars % len(pending)]
        ordinary = atr.learn(state.peer, ring, prices[n], outcome)
        if not follows[n]:
            for k in range(len(pending)):
                pending[k].interrupted = True
        if row.issued:
            in_time = row.deadline != 0 and (not row.interrupted or opens[n] < row.deadline)
            traded = outcome.high > outcome.low or outcome.squares > 0
            if traded and in_time:
                block = _current_block(state, row.origin)
                _score(row, outcome, ordinary, state.blocks[row.origin, block])
                _score(row, outcome, ordinary, state.overall[row.origin])
            else:
                _add_unscored(states, row.origin)
        row.issued = issued[n] and math.isfinite(forecasts[n].volatility)
        if row.issued:
            row.deadline, row.origin, row.interrupted = deadlines[n], live[n], False
            _hold(row, forecasts[n])
            atr.write_forecast(state.peer, len(pending), row.peer)


@kernel
def _add_unscored(states: Rows, origin: int) -> None:
    state = states[0]
    state.blocks[origin, _current_block(state, origin), _UNSCORED] += 1
    state.overall[origin, _UNSCORED] += 1


@kernel
def _current_block(state: Row, origin: int) -> int:
    """The block of recent sums that the next outcome belongs to, emptied if it starts anew.

    Outcomes overlap, so a long horizon needs longer blocks to say anything.
    """
    rows = max(_BLOCK_ROWS, _BLOCK_DISJOINT * state.horizon)
    count = int(state.overall[origin, _BARS] + state.overall[origin, _UNSCORED])
    block = count // rows % _BLOCKS
    if count % rows == 0:
        for i in range(_SUMS):
            state.blocks[origin, block, i] = 0
    return int(block)


@kernel
def _hold(row: Row, forecast: Row) -> None:
    row.band[0], row.band[1] = forecast.quantiles[_BAND_LOW], forecast.quantiles[_BAND_HIGH]
    row.ours.volatility = forecast.volatility
    for k in range(SIDE_LEVELS):
        row.ours.low_quantiles[k] = forecast.low_quantiles[k]
        row.ours.high_quantiles[k] = forecast.high_quantiles[k]


@kernel
def _score(row: Row, outcome: Row, ordinary: bool, sums: Rows) -> None:
    sums[_BARS] += 1
    sums[_COVERED] += row.band[0] <= outcome.close <= row.band[1]
    for k in range(SIDE_LEVELS):
        sums[_TOUCHES + k] += outcome.low <= row.ours.low_quantiles[k]
        sums[_TOUCHES + SIDE_LEVELS + k] += outcome.high >= row.ours.high_quantiles[k]
    ours, peer = stop_loss(row.ours, outcome), stop_loss(row.peer, outcome)
    compared = math.isfinite(row.peer.volatility)
    _add_loss(sums, _STOP_LOSS, ours, peer, compared, ordinary)
    if outcome.squares > 0:  # QLIKE is infinite at zero, whatever was forecast
        sums[_MOVED] += 1
        ours, peer = volatility_loss(row.ours, outcome), volatility_loss(row.peer, outcome)
        _add_loss(sums, _VOLATILITY_LOSS, ours, peer, compared, ordinary)


@kernel
def _add_loss(
    sums: Rows, at: int, ours: float, peer: float, compared: bool, ordinary: bool
) -> None:
    sums[at] += ours
    if compared:
        pair = at + (1 if ordinary else 3)
        sums[pair] += ours
        sums[pair + 1] += peer
