"""Turns the models' opinions into the rows that bots get, and enters them in the record."""

from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from nextbar.bars import Bars, Times
from nextbar.engine.series import Series
from nextbar.engine.state import State
from nextbar.forecasts import Forecast
from nextbar.markets import Market
from nextbar_models import FIRST_FORECAST, REASONS, Moves

DECIMALS = 10  # more than float32 models know, even of a one-minute currency bar
LATE_SHARE = 0.1
_REASONS = np.array(REASONS, object)


def issue(
    series: Series,
    state: State,
    market: Market,
    bars: Bars,
    closes: Times,
    moves: Moves,
    opinions: NDArray[np.void],
    models: list[str | None],
    now: float | None,
) -> tuple[list[Forecast], NDArray[np.bool_]]:
    """The rows, and which of the bars scored the row before."""
    cursor, timeframe, count = state.cursor, series.feed.timeframe, len(bars)
    # With no calendar, the pause that followed this time of week before is the best guess.
    before_pause = bars.time if market.calendar else bars.time + opinions["gap_seconds"]
    targets, expiries = market.next_bars(before_pause, timeframe)

    # Only the newest bar can be live: the others' successors are in hand already.
    live = np.zeros(count, np.bool_)
    live[-1] = now is not None and now < expiries[-1]
    late = bool(live[-1] and now > targets[-1] + LATE_SHARE * (expiries[-1] - targets[-1]))
    if late:
        opinions["signal"][-1] = 0

    # A bar that opened after the forecast expired holds more than one bar's move.
    expected_by = np.concatenate([[cursor.expires_at or 0], expiries[:-1]])
    follows = market.open_times(bars.time, timeframe) < expected_by
    first = FIRST_FORECAST - 1 - cursor.bars  # the row of the first forecast ever
    issued = np.arange(count) >= first
    follows[: max(0, first + 1)] = False
    state.record.add(
        moves, opinions, issued=issued, follows=follows, live=live, cost=series.recipe.cost
    )
    cursor.expires_at = int(expiries[-1])

    times = (bars.time, targets, expiries, closes)
    rows = _rows(times, bars, opinions, models)[max(0, first) :]
    if rows and now is not None and live[-1]:
        origin = {"origin": "late", "reason": "late"} if late else {"origin": "live"}
        rows[-1] = rows[-1]._replace(issued_at=int(now), **origin)  # type: ignore[arg-type]
    return rows, follows


def _rows(
    times: tuple[Times, ...], bars: Bars, opinions: NDArray[np.void], models: list[str | None]
) -> list[Forecast]:
    said = ("expected_return", "quantiles", "p_up", "expected_height")
    numbers = np.column_stack([opinions[name] for name in said]).astype(float).round(DECIMALS)
    expected_return, *quantiles_p_up_and_height = numbers.T
    columns = (
        *times,
        bars.close,
        expected_return,
        bars.close * np.exp(expected_return),
        *quantiles_p_up_and_height,
        opinions["signal"],
        _REASONS[opinions["reason"]],
        opinions["return_feasible"],
        opinions["height_feasible"],
    )
    cells = zip(*(column.tolist() for column in columns), models, repeat("replay"))
    return list(map(Forecast._make, cells))
