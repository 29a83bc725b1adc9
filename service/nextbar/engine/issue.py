"""Turns the models' opinions into the rows that bots get, and enters them in the record."""

from collections.abc import Sequence
from itertools import compress, repeat

import numpy as np
from numpy.typing import NDArray

from nextbar.bars import Bars, Times
from nextbar.engine.scoring import Scored, with_issued
from nextbar.engine.state import Cursor, State
from nextbar.forecasts import Forecast
from nextbar.markets import Market
from nextbar.markets.zones import to_instants
from nextbar_models import FIRST_FORECAST, REASONS, Moves

DECIMALS = 10  # more than float32 models know, even of a one-minute currency bar
LATE_SHARE = 0.1
_REASONS = np.array(REASONS, object)


def issue(
    state: State,
    market: Market,
    bars: Bars,
    closes: Times,
    moves: Moves,
    opinions: NDArray[np.void],
    models: list[str | None],
    issued: Sequence[Forecast],
    now: float | None,
) -> tuple[list[Forecast], NDArray[np.bool_]]:
    """The rows that are not `issued` yet, and which of the bars scored the row before."""
    cursor, timeframe, count = state.cursor, state.series.feed.timeframe, len(bars)
    before_pause, pauses = bars.time, opinions["gap_seconds"]
    if market.calendar is None and pauses.any():
        # The pause that followed this time of week before, on the wall clock, is the best guess.
        ends = moves.local_time + pauses
        ends = to_instants(ends, market.zone) if timeframe.intraday else ends
        before_pause = np.where(pauses > 0, ends, bars.time)
    targets, expiries = market.next_bars(before_pause, timeframe)

    for name in ("expected_return", "quantiles", "p_up", "expected_height"):
        opinions[name] = opinions[name].round(DECIMALS)
    if moves.inputs.size:
        _flatten_without_inputs(cursor, moves, opinions)

    # Only the newest bar can be live: the others' successors are in hand already.
    live = np.zeros(count, np.bool_)
    live[-1] = is_live = now is not None and now < expiries[-1]
    late = bool(is_live and now > targets[-1] + LATE_SHARE * (expiries[-1] - targets[-1]))
    if late:
        opinions["signal"][-1] = 0

    new = np.arange(count) >= FIRST_FORECAST - 1 - cursor.bars
    if cursor.first_row is not None:
        new &= bars.time >= cursor.first_row
    scored = Scored(opinions, expiries, new, live)
    if issued:
        scored = with_issued(scored, state, bars, issued)
        new = new & ~np.isin(bars.time, [row.bar_time for row in issued])
    follows = scored.add_to(state, moves, market.open_times(bars.time, timeframe))

    times = (bars.time, targets, expiries, closes)
    rows = list(compress(_rows(times, bars, opinions, models), new.tolist()))
    if now is not None and is_live and new[-1]:
        origin = {"origin": "late", "reason": "late"} if late else {"origin": "live"}
        rows[-1] = rows[-1]._replace(issued_at=int(now), **origin)  # type: ignore[arg-type]
    return rows, follows


def _flatten_without_inputs(cursor: Cursor, moves: Moves, opinions: NDArray[np.void]) -> None:
    """An edge that was proved with an input is not proved for a bar that suddenly lacks it."""
    present = ~np.isnan(moves.inputs)
    before = np.vstack([cursor.inputs_present or present[0], present[:-1]])
    lacking = (before & ~present).any(axis=1) & (opinions["signal"] != 0)
    opinions["signal"][lacking], opinions["reason"][lacking] = 0, REASONS.index("no_proven_edge")
    cursor.inputs_present = tuple(present[-1].tolist())


def _rows(
    times: tuple[Times, ...], bars: Bars, opinions: NDArray[np.void], models: list[str | None]
) -> list[Forecast]:
    expected_return = opinions["expected_return"]
    columns = (
        *times,
        bars.close,
        expected_return,
        bars.close * np.exp(expected_return),
        *opinions["quantiles"].T,
        opinions["p_up"],
        opinions["expected_height"],
        opinions["signal"],
        _REASONS[opinions["reason"]],
        opinions["return_feasible"],
        opinions["height_feasible"],
    )
    cells = zip(*(column.tolist() for column in columns), models, repeat("replay"))
    return list(map(Forecast._make, cells))
