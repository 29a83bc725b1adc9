"""Turns the models' predictions into the rows that bots get, and enters them in the record."""

from collections.abc import Sequence
from itertools import compress, repeat

import numpy as np
from numpy.typing import NDArray

from nextbar.bars import Bars, Times
from nextbar.engine.scoring import QUANTILE_FIELDS, Scored, with_issued
from nextbar.engine.state import Cursor, State
from nextbar.markets import Market
from nextbar.markets.zones import to_instants
from nextbar.schema import FIELDS, Forecast
from nextbar_models import FIRST_FORECAST, PREDICTION, REASONS, LogReturns

DECIMALS = 10  # more than float32 models know, even of a one-minute currency bar
LATE_SHARE = 0.1
PREDICTION_FIELDS = set(PREDICTION.names or ())  # one with the name of a row's field fills it
_REASONS = np.array(REASONS, object)


def issue_rows(
    state: State,
    market: Market,
    bars: Bars,
    closes: Times,
    log_returns: LogReturns,
    predictions: NDArray[np.void],
    models: list[str | None],
    issued: Sequence[Forecast],
    now: float | None,
) -> tuple[list[Forecast], NDArray[np.bool_]]:
    """The rows that are not `issued` yet, and which of the bars scored the row before."""
    cursor, timeframe, count = state.cursor, state.series.feed.timeframe, len(bars)
    before_pause, pauses = bars.time, predictions["gap_seconds"]
    if market.calendar is None and pauses.any():
        # The pause that followed this time of week before, on the wall clock, is the best guess.
        ends = log_returns.local_time + pauses
        ends = to_instants(ends, market.zone) if timeframe.intraday else ends
        before_pause = np.where(pauses > 0, ends, bars.time)
    targets, expiries = market.next_bars(before_pause, timeframe)

    for name in ("expected_return", "quantiles", "p_up", "expected_height"):
        predictions[name] = predictions[name].round(DECIMALS)
    if log_returns.inputs.size:
        _flatten_without_inputs(cursor, log_returns, predictions)

    # Only the newest bar can be live: the others' successors are in hand already.
    live = np.zeros(count, np.bool_)
    live[-1] = is_live = now is not None and now < expiries[-1]
    late = bool(is_live and now > targets[-1] + LATE_SHARE * (expiries[-1] - targets[-1]))
    if late:
        predictions["signal"][-1] = 0

    new = np.arange(count) >= FIRST_FORECAST - 1 - cursor.bars
    if cursor.first_row is not None:
        new &= bars.time >= cursor.first_row
    scored = Scored(predictions, expiries, new, live)
    if issued:
        scored = with_issued(scored, state, bars, issued)
        new = new & ~np.isin(bars.time, [row.bar_time for row in issued])
    follows = scored.add_to(state, log_returns, market.open_times(bars.time, timeframe))

    columns = {
        **{name: predictions[name] for name in FIELDS if name in PREDICTION_FIELDS},
        **dict(zip(QUANTILE_FIELDS, predictions["quantiles"].T, strict=True)),
        "bar_time": bars.time,
        "target_time": targets,
        "expires_at": expiries,
        "issued_at": closes,
        "close": bars.close,
        "expected_close": bars.close * np.exp(predictions["expected_return"]),
        "reason": _REASONS[predictions["reason"]],
    }
    cells = {name: column.tolist() for name, column in columns.items()}
    cells |= {"model": models, "origin": repeat("replay")}
    rows = list(compress(map(Forecast, *(cells[name] for name in FIELDS)), new.tolist()))
    if now is not None and is_live and new[-1]:
        rows[-1].issued_at, rows[-1].origin = int(now), "live"
        if late:
            rows[-1].origin = rows[-1].reason = "late"
    return rows, follows


def _flatten_without_inputs(
    cursor: Cursor, log_returns: LogReturns, predictions: NDArray[np.void]
) -> None:
    """An edge that was proved with an input is not proved for a bar that suddenly lacks it."""
    present = ~np.isnan(log_returns.inputs)
    before = np.vstack([cursor.inputs_present or present[0], present[:-1]])
    lacking = (before & ~present).any(axis=1) & (predictions["signal"] != 0)
    predictions["signal"][lacking], predictions["reason"][lacking] = (
        0,
        REASONS.index("no_proven_edge"),
    )
    cursor.inputs_present = tuple(present[-1].tolist())
