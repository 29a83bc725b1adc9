"""Reads a file into one series: one symbol, one bar for each time, oldest first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, overload

import numpy as np

from nextbar.bars import COLUMNS, OPEN, VOLUME, Bars, Float64s
from nextbar.errors import NextbarError
from nextbar.files.bar_times import Labels, check_opens, label_bars, unknown_timeframe
from nextbar.files.loading import frame_table, load_table
from nextbar.files.roles import (
    Roles,
    column_of,
    find_roles,
    mixed_symbols,
    price_order,
    time_columns,
)
from nextbar.files.stamps import read_stamps
from nextbar.files.table import FileError, Table, counted, distinct, first, quoted, time_text
from nextbar.files.values import enclosed, read_values
from nextbar.ingest import sanity
from nextbar.markets import market_of
from nextbar.timeframes import MINUTE, Timeframe

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "Path | pd.DataFrame"
# A three-for-two split, the smallest of the usual ones, is a little more than this.
_JUMP = np.log(1.4)
_JUMPS_LISTED = 10
_CLOCK_HINT = " or, if the clocks went back then, give the file's zone with --timezone"


@dataclass(frozen=True)
class FileOptions:
    """How to read a file. Without the market's `timezone`, stamps with no offset are UTC."""

    timeframe: Timeframe | None = None
    timezone: str | None = None
    stamps: Literal["open", "close"] = "open"
    dates: Literal["dmy", "mdy"] | None = None
    decimal: Literal["point", "comma"] | None = None
    columns: Mapping[str, str] = field(default_factory=dict, hash=False)  # role: name
    features: tuple[str, ...] = ()
    calendar: str | None = None
    closes_only: bool = False  # whether a close may stand for all four prices, as in an input


_DEFAULTS = FileOptions()


@dataclass(frozen=True)
class LooseBarFile:
    """A file's bars, whose spacing need not be a known timeframe.

    `zoned` says that the stamps carry an offset or are epochs. `notes` are sentences for the user
    on what was dropped, widened or found suspect.
    """

    bars: Bars
    timeframe: Timeframe | None
    symbol: str | None
    zoned: bool
    notes: tuple[str, ...]


@dataclass(frozen=True)
class BarFile(LooseBarFile):
    """A file's bars, of a known timeframe."""

    timeframe: Timeframe


@overload
def read_bars(
    source: Source, options: FileOptions = ..., *, growing: bool = ..., infer: Literal[True] = ...
) -> BarFile: ...
@overload
def read_bars(
    source: Source, options: FileOptions = ..., *, growing: bool = ..., infer: bool
) -> LooseBarFile: ...
def read_bars(
    source: Source, options: FileOptions = _DEFAULTS, *, growing: bool = False, infer: bool = True
) -> LooseBarFile:
    """Read a file or DataFrame, or raise a `NextbarError` with the line, cause and remedy.

    `growing` means that another program appends to the file: a last line without its newline is
    left out and, if the timeframe is given, there may be no bars yet. With `infer` off, a
    timeframe that cannot be worked out is None instead of an error.
    """
    name = str(source) if isinstance(source, Path) else "the DataFrame"
    try:
        table = load_table(source, growing) if isinstance(source, Path) else frame_table(source)
        found = _read(table, options, infer=infer)
        if not len(found.bars) and not (growing and options.timeframe):
            raise FileError("it has no rows with prices. Check what was exported.")
    except FileError as error:
        place = f"{name}, {error.place}" if error.place else name
        raise NextbarError(f"{place}: {error}") from error
    return BarFile(**vars(found)) if found.timeframe else found


def _read(table: Table, options: FileOptions, *, infer: bool) -> LooseBarFile:
    # No stamp needs a zone yet, so an empty file counts as zoned.
    nothing = LooseBarFile(Bars.empty(), options.timeframe, table.symbol, zoned=True, notes=())
    if not len(table):
        return nothing
    features = [column_of(table, name) for name in options.features]
    roles = find_roles(table, options.columns, features, closes_only=options.closes_only)
    table, values, dropped = read_values(table, roles, features, options.decimal)
    if not len(table):
        return nothing
    notes = [*table.notes, *dropped, *unused_notes(table, roles, features)]
    symbol = only_symbol(table, roles.symbol)
    if not table.names:
        wall = read_stamps(table, roles, options.dates).wall
        if (order := price_order(table, values[:, :VOLUME], wall)) != sorted(order):
            values = values[:, [*order, VOLUME]]
            found = ", ".join(COLUMNS[order.index(column)] for column in range(VOLUME))
            notes.append(f"The file has no header; its prices show that the order is {found}.")
    table, values, widened = enclosed(table, values)
    stamps = read_stamps(table, roles, options.dates)
    closes = options.stamps == "close" if roles.closes is None else roles.closes
    labels = label_bars(table, stamps, values, options.timeframe, options.timezone, closes=closes)
    if options.calendar and labels.intraday and not closes and roles.closes is None:
        check_opens(labels, market_of(zone=options.timezone, calendar=options.calendar))
    zone_known = stamps.zoned or options.timezone is not None
    bars, merged = in_order(table, roles.stamp, labels, values, options.features, zone_known)
    if infer and labels.timeframe is None:
        raise unknown_timeframe(labels.spacing)
    notes += [*widened, *merged, *jump_notes(bars, intraday=labels.intraday)]
    return LooseBarFile(bars, labels.timeframe, symbol, stamps.zoned, tuple(notes))


def unused_notes(table: Table, roles: Roles, features: list[int]) -> list[str]:
    used = {roles.stamp, roles.symbol, *roles.prices, *features}
    used = used.union(time_columns(table.names), *roles.volumes)
    unused = [quoted(name) for c, name in enumerate(table.names) if name and c not in used]
    listed = ", ".join(unused[:20]) + (", ..." if unused[20:] else "")
    return [f"Not used: {listed}. To learn from a column, give --feature NAME."] if unused else []


def only_symbol(table: Table, column: int | None) -> str | None:
    if column is None:
        return table.symbol
    texts, rows = distinct(table.text(column))
    symbols = [text for text in texts if text]
    for symbol in symbols:
        if symbol.casefold() != symbols[0].casefold():
            cause = mixed_symbols(symbols[0], symbol)
            raise table.error(first(rows == texts.index(symbol)), cause)
    return symbols[0] if symbols else table.symbol


def in_order(
    table: Table, stamp: int, labels: Labels, values: Float64s, names: Sequence[str], zoned: bool
) -> tuple[Bars, list[str]]:
    """The bars in order of time, with exact copies merged. `names` are those of the features."""
    try:
        rows = sanity.distinct_rows(labels.time, values)
    except sanity.DuplicateError as error:
        old, new = values[[error.earlier, error.row], error.column]
        name = [*COLUMNS, *names][error.column]
        hint = "" if zoned or not labels.intraday else _CLOCK_HINT
        raise table.error(
            error.row,
            f"the bar of {table.quote(error.row, stamp)} is also at {table.place(error.earlier)}, "
            f"with the {name} {old:.15g} there and {new:.15g} here. "
            f"Remove one of the conflicting duplicates{hint}.",
        ) from None
    features = dict(zip(names, values.T[len(COLUMNS) :], strict=True))
    bars = Bars(labels.time, values[:, : len(COLUMNS)], features)
    copies = len(table) - len(rows)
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


def jump_notes(bars: Bars, *, intraday: bool) -> list[str]:
    """A split shows between one bar and the next, not within a bar; but so can a crash."""
    close = np.log(bars.close)
    moves = np.diff(close)
    large = np.flatnonzero(np.abs(moves) > _JUMP)
    jumps = large[np.abs(np.log(bars.values[large + 1, OPEN]) - close[large]) > 0.8 * _JUMP]
    if not len(jumps):
        return []
    listed = ", ".join(
        f"{time_text(bars.time[jump + 1], timed=intraday)} ({np.expm1(min(moves[jump], 99)):+.0%})"
        for jump in jumps[:_JUMPS_LISTED]
    )
    more = f" and {len(jumps) - _JUMPS_LISTED:,} more" if len(jumps) > _JUMPS_LISTED else ""
    return [
        f"The price jumps on {listed}{more}. Such a jump may be a real move or a split that the "
        "file is not adjusted for; the prices are left as they are."
    ]
