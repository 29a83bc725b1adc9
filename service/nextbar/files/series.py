"""Rows into one series: one symbol, one bar for each time, oldest first."""

import numpy as np

from nextbar.bars import COLUMNS, OPEN, Bars, Floats
from nextbar.files.labels import Labels
from nextbar.files.table import Integers, Table, commonest, counted, distinct, first, quoted
from nextbar.files.zones import spelled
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
    table: Table, stamp: int, labels: Labels, values: Floats, *, zone_known: bool
) -> tuple[Bars, list[str]]:
    """The bars in order of time, with exact copies merged."""
    time, rows, notes = labels.time, np.arange(len(table)), []
    if (time[1:] <= time[:-1]).any():
        rows = np.argsort(time, kind="stable")
        time, values = time[rows], values[rows]
    again = np.flatnonzero(time[1:] == time[:-1]) + 1
    if len(again):
        old, new = values[again - 1], values[again]
        differs = (old != new) & ~(np.isnan(old) & np.isnan(new))
        if differs.any():
            pair, field = divmod(first(differs.ravel()), len(COLUMNS))
            earlier, later = rows[again[pair] - 1], rows[again[pair]]
            hint = "" if zone_known or not labels.intraday else _CLOCK_HINT
            raise table.error(
                later,
                f"the bar of {table.quote(later, stamp)} is also at {table.place(earlier)}, with "
                f"the {COLUMNS[field]} {old[pair, field]:.15g} there and {new[pair, field]:.15g} "
                f"here. Remove one of the conflicting duplicates{hint}.",
            )
        kept = np.delete(np.arange(len(time)), again)
        time, values, rows = time[kept], values[kept], rows[kept]
        notes.append(f"Merged {counted(len(again), 'repeated row')}.")
    if labels.timeframe and labels.intraday:
        _check_grid(table, stamp, time, rows, labels.timeframe.seconds)
    return Bars(time, values), notes


_CLOCK_HINT = " or, if the clocks went back then, give the file's zone with --timezone"


def _check_grid(table: Table, stamp: int, time: Integers, rows: Integers, length: int) -> None:
    """Sessions may start or end with a short bar, but a quote or a run of finer bars is wrong."""
    stray = time % MINUTE != commonest(time[:1000] % MINUTE)
    stray[2:] |= time[2:] - time[:-2] <= length
    if stray.any():
        row = rows[first(stray)]
        raise table.error(
            row,
            f"the row of {table.quote(row, stamp)} falls inside another bar of "
            f"{counted(length // MINUTE, 'minute')}. Keep whole bars of one timeframe in a file.",
        )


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
