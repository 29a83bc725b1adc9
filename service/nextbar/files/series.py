"""Rows into one series: one symbol, one bar for each time, oldest first."""

import numpy as np

from nextbar.bars import COLUMNS, OPEN, Bars, Float64s
from nextbar.files.labels import Labels
from nextbar.files.table import Table, counted, distinct, first, quoted
from nextbar.files.zones import spelled
from nextbar.ingest import sanity
from nextbar.timeframes import MINUTE

# A three-for-two split, the smallest of the usual ones, is a little more than this.
_JUMP = np.log(1.4)
_JUMPS_LISTED = 10


def only_symbol(table: Table, column: int | None) -> str | None:
    if column is None:
        return table.symbol
    texts, rows = distinct(table.text(column))
    symbols = [text for text in texts if text]
    for symbol in symbols:
        if symbol.casefold() != symbols[0].casefold():
            raise table.error(
                first(rows == texts.index(symbol)),
                f"the file mixes the symbols {quoted(symbols[0])} and {quoted(symbol)}. "
                "Keep one symbol in each file.",
            )
    return symbols[0] if symbols else table.symbol


def in_order(
    table: Table, stamp: int, labels: Labels, values: Float64s, *, zone_known: bool
) -> tuple[Bars, list[str]]:
    """The bars in order of time, with exact copies merged."""
    try:
        rows = sanity.distinct_rows(labels.time, values)
    except sanity.DuplicateError as error:
        old, new = values[[error.earlier, error.row], error.column]
        hint = "" if zone_known or not labels.intraday else _CLOCK_HINT
        raise table.error(
            error.row,
            f"the bar of {table.quote(error.row, stamp)} is also at {table.place(error.earlier)}, "
            f"with the {COLUMNS[error.column]} {old:.15g} there and {new:.15g} here. "
            f"Remove one of the conflicting duplicates{hint}.",
        ) from None
    bars, copies = Bars(labels.time, values), len(table) - len(rows)
    if copies or (rows[1:] < rows[:-1]).any():
        bars = bars[rows]
    if labels.timeframe and labels.intraday:
        if (stray := sanity.inside_another(bars.time, labels.timeframe)).any():
            row = rows[first(stray)]
            raise table.error(
                row,
                f"the row of {table.quote(row, stamp)} falls inside another bar of "
                f"{counted(labels.timeframe.seconds // MINUTE, 'minute')}. "
                "Keep whole bars of one timeframe in a file.",
            )
    elif labels.timeframe:
        try:
            sanity.check_closes(bars, labels.timeframe)
        except sanity.BarError as error:
            raise table.error(rows[error.row], f"{error}.") from None
    return bars, [f"Merged {counted(copies, 'repeated row')}."] if copies else []


_CLOCK_HINT = " or, if the clocks went back then, give the file's zone with --timezone"


def jump_notes(bars: Bars, *, intraday: bool) -> list[str]:
    """A split shows between one bar and the next, not within a bar; but so can a crash."""
    close = np.log(bars.close)
    moves = np.diff(close)
    large = np.flatnonzero(np.abs(moves) > _JUMP)
    jumps = large[np.abs(np.log(bars.values[large + 1, OPEN]) - close[large]) > 0.8 * _JUMP]
    if not len(jumps):
        return []
    listed = ", ".join(
        f"{spelled(bars.time[jump + 1], timed=intraday)} ({np.expm1(min(moves[jump], 99)):+.0%})"
        for jump in jumps[:_JUMPS_LISTED]
    )
    more = f" and {len(jumps) - _JUMPS_LISTED:,} more" if len(jumps) > _JUMPS_LISTED else ""
    return [
        f"The price jumps on {listed}{more}. Such a jump may be a real move or a split that the "
        "file is not adjusted for; the prices are left as they are."
    ]
