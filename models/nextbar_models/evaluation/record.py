"""The track record of the forecasts that were really issued, at every horizon.

Its bytes begin with the totals. Those count rows that may have been pruned since, so they must
open for ever, and any change but a new sum at the end of `SUMS` needs a migration of the store.
A rebuild makes all the rest anew, so a change there needs only a new `FORMAT`.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nextbar_models.compiled import Float64s, Integers, Row, Rows, dense, kernel, struct
from nextbar_models.config import LogReturns
from nextbar_models.evaluation import atr
from nextbar_models.evaluation.outcomes import OUTCOME, SIDE_LEVELS
from nextbar_models.evaluation.scores import (
    BAND_HIGH,
    BAND_LOW,
    SUMS,
    HorizonScores,
    Scores,
    score_next_bar,
    score_outcome,
)
from nextbar_models.forecast.prediction import PREDICTION

_VERSION = 3
_WIDTH = SUMS.itemsize // 8
# Recent sums leave a block at a time. Outcomes overlap, so a long horizon needs longer blocks.
_BLOCKS, _BLOCK_ROWS, _BLOCK_DISJOINT = 10, 50, 5

_WAITING = struct(
    deadline="<i8",
    ours=atr.RISK_FORECAST,
    peer=atr.RISK_FORECAST,
    band=("<f4", 2),
    issued="u1",
    origin="u1",
)
# In a horizon's state, pairs are by origin: replay, then live.
_STATE = struct(
    peer=atr.ATR_PEER,
    halted="<i8",  # bars in a row that were part of a halt
    closed=("<i8", 2),
    blocks=("<f4", (2, _BLOCKS, _WIDTH)),
)
_KERNEL_PARTS = itemgetter("totals", "states", "waiting", "ring", "next_bar")


def _totals(width: int) -> np.dtype[np.void]:
    """`pruned` sums the rows that were gone at the last rebuild. `rows` counts all the others."""
    return struct(
        horizon="<i8", rows="<i8", overall=("<f8", (2, width)), pruned=("<f8", (2, width))
    )


@functools.cache
def _layout(horizons: tuple[int, ...]) -> np.dtype[np.void]:
    """Each horizon has as many rows of `waiting` and `ring` as it has bars."""
    return struct(
        header=("<i8", 3),  # the version, the number of horizons and the number of sums
        totals=(_totals(_WIDTH), (len(horizons),)),
        states=(_STATE, (len(horizons),)),
        waiting=(_WAITING, (sum(horizons),)),
        ring=("<f8", (sum(horizons), atr.RING_COLUMNS)),
        next_bar=(PREDICTION, (1,)),
    )


class Record:
    """Running scores of issued forecasts: overall and recent sums, for live and replay rows."""

    def __init__(self, horizons: Sequence[int] = (1,), state: bytes | None = None) -> None:
        """`horizons` rise from 1. Stored bytes are opened with `from_bytes`."""
        self.horizons = tuple(horizons)
        self.resumable = True
        """False if only its totals could be read, so that it can take no more bars."""
        layout = _layout(self.horizons)
        self._bytes = bytearray(state or layout.itemsize)
        self._parts = np.frombuffer(self._bytes, layout)[0]
        if state is None:
            self._parts["header"] = _VERSION, len(horizons), _WIDTH
            self._parts["totals"]["horizon"] = horizons

    @classmethod
    def from_bytes(cls, state: bytes) -> Self:
        header = np.frombuffer(state, "<i8", 3)
        version, count, width = header.tolist()
        if version != _VERSION or width > _WIDTH:
            raise ValueError("these bytes are not a record, or are from a newer version")
        totals = np.frombuffer(state, _totals(width), count, header.nbytes)
        horizons = tuple(totals["horizon"].tolist())
        if width == _WIDTH and len(state) == _layout(horizons).itemsize:
            return cls(horizons, state)
        record = cls(horizons)
        record.resumable, record._parts["totals"]["rows"] = False, totals["rows"]
        for name in ("overall", "pruned"):
            record._parts["totals"][name][..., :width] = totals[name]
        return record

    def to_bytes(self) -> bytes:
        return bytes(self._bytes)

    def __reduce__(self) -> tuple[type["Record"], tuple[tuple[int, ...], bytes]]:
        return Record, (self.horizons, self.to_bytes())

    def copy(self) -> "Record":
        return Record(self.horizons, self.to_bytes())

    def add(
        self,
        log_returns: LogReturns,
        forecasts: Rows,
        *,
        opens: ArrayLike,
        follows: ArrayLike,
        deadlines: ArrayLike,
        issued: ArrayLike,
        live: ArrayLike,
        cost: float,
    ) -> None:
        """Bar i scores each horizon's forecast of N bars before.

        A forecast is unscored if its deadline is 0, or if all its bars were `halted`. Stops count
        across a closure, touched or not, since an order would have stood through it. The next
        bar's own scores leave out a bar that neither `follows` nor `opens` before the deadline.

        Then each of `forecasts[i]` that was `issued` waits, with its deadline and the origin that
        `live` names; those four are [n, horizons]. ATR learns from every bar, so leave none out.
        """
        bars = log_returns.prices, dense(opens, np.int64), dense(follows, bool)
        flags = dense(issued, bool), dense(live, bool)
        rows = dense(forecasts, PREDICTION), dense(deadlines, np.int64), *flags
        shape = len(log_returns), len(self.horizons)
        if any(len(array) != shape[0] for array in bars) or any(a.shape != shape for a in rows):
            raise ValueError(f"the arrays must be for {shape[0]} bars and {shape[1]} horizons")
        parts: tuple[Rows, Rows, Rows, Float64s, Rows] = _KERNEL_PARTS(self._parts)
        entry = np.zeros(_WIDTH)
        scratch = np.empty(1, OUTCOME), entry.view(SUMS), entry
        _add(*parts, *scratch, *bars, *rows, float(cost))

    def add_unscored(self, horizon: int, *, live: bool, has_extremes: bool) -> None:
        """Counts a forecast that can never be scored."""
        column, sums = self.horizons.index(horizon), np.zeros(1, SUMS)
        sums["unscored"], sums["next_bar"]["unscored"] = has_extremes, horizon == 1
        totals, state = self._parts["totals"][column], self._parts["states"][column]
        totals["rows"] += 1
        _enter(totals, state, int(live), sums.view("<f8"))

    def has_pruned(self, rows: int) -> bool:
        """Whether it counts next-bar forecasts beyond so many stored rows."""
        totals = self._parts["totals"][0]
        return bool(totals["pruned"].any() or totals["rows"] > rows)

    def keep_pruned(self, earlier: "Record", rows: Mapping[int, int]) -> None:
        """Takes over what an earlier record of the same span knows of rows that are gone.

        `rows` counts the stored ones by horizon.
        """
        for horizon in set(self.horizons) & set(earlier.horizons):
            now, before = (r._parts["totals"][r.horizons.index(horizon)] for r in (self, earlier))
            now["pruned"] = before["pruned"]
            if before["rows"] > rows[horizon]:
                now["pruned"] += before["overall"] - now["overall"]

    def scores(self, *, live: bool, recent: bool) -> Scores | None:
        """The next bar's. None until a forecast of that origin has met its bar or missed it."""
        sums = self._sums(1, live, recent)["next_bar"]
        return Scores.of(sums) if sums["bars"] + sums["unscored"] else None

    def horizon_scores(self, horizon: int, *, live: bool, recent: bool) -> HorizonScores | None:
        """None until a forecast of that origin has met its last bar or missed it."""
        sums = self._sums(horizon, live, recent)
        return HorizonScores.of(sums) if sums["bars"] + sums["unscored"] else None

    def _sums(self, horizon: int, live: bool, recent: bool) -> Row:
        at = self.horizons.index(horizon), int(live)
        if recent:
            return self._parts["states"]["blocks"][at].sum(axis=0, dtype=float).view(SUMS)[0]
        totals = self._parts["totals"]
        return (totals["overall"][at] + totals["pruned"][at]).view(SUMS)[0]


@kernel
def _add(
    totals: Rows,
    states: Rows,
    waiting: Rows,
    rings: Float64s,
    next_bar: Rows,
    outcomes: Rows,
    entries: Rows,
    entry: Float64s,
    prices: Float64s,
    opens: Integers,
    follows: NDArray[np.bool],
    forecasts: Rows,
    deadlines: Integers,
    issued: NDArray[np.bool],
    live: NDArray[np.bool],
    cost: float,
) -> None:
    """`entries` is `entry` with its fields named: what one forecast adds to the sums."""
    outcome, sums, first = outcomes[0], entries[0], 0
    for column in range(len(states)):
        state, horizon = states[column], totals[column].horizon
        for n in range(len(prices)):
            forecast, row = forecasts[n, column], waiting[first + state.peer.bars % horizon]
            ordinary = atr.learn(state.peer, rings[first : first + horizon], prices[n], outcome)
            state.halted = state.halted + 1 if forecast.halted else 0
            if row.issued:
                known = (
                    row.deadline != 0 and state.halted < horizon and math.isfinite(outcome.close)
                )
                entry[:] = 0
                if math.isfinite(row.ours.volatility):
                    sums.unscored = not known
                    if known:
                        score_outcome(row, outcome, ordinary, sums)
                if horizon == 1:
                    known = known and (follows[n] or opens[n] < row.deadline)
                    sums.next_bar.unscored = not known
                    if known:
                        score_next_bar(next_bar[0], prices[n], cost, sums.next_bar)
                _enter(totals[column], state, row.origin, entry)
            row.issued = issued[n, column]
            if row.issued:
                totals[column].rows += 1
                row.deadline, row.origin = deadlines[n, column], live[n, column]
                _hold(row, forecast)
                atr.write_forecast(state.peer, horizon, row.peer)
                if horizon == 1:
                    next_bar[0] = forecast
        first += horizon


@kernel
def _hold(row: Row, forecast: Row) -> None:
    row.band[0], row.band[1] = forecast.quantiles[BAND_LOW], forecast.quantiles[BAND_HIGH]
    row.ours.volatility = forecast.volatility
    for k in range(SIDE_LEVELS):
        row.ours.low_quantiles[k] = forecast.low_quantiles[k]
        row.ours.high_quantiles[k] = forecast.high_quantiles[k]


@kernel
def _enter(totals: Row, state: Row, origin: int, entry: Float64s) -> None:
    """Adds to the overall sums and to the current block, which is emptied when it starts anew."""
    size, count = max(_BLOCK_ROWS, _BLOCK_DISJOINT * totals.horizon), state.closed[origin]
    block = count // size % _BLOCKS
    state.closed[origin] += 1
    for k in range(_WIDTH):
        totals.overall[origin, k] += entry[k]
        earlier = state.blocks[origin, block, k] if count % size else 0.0
        state.blocks[origin, block, k] = earlier + entry[k]
