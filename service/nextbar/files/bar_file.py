"""Reads a file into one series: one symbol, one bar for each time, oldest first."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, overload

import numpy as np

from nextbar.bars import COLUMNS, VOLUME, Bars, Edge, Float64s
from nextbar.errors import NextbarError
from nextbar.files.bar_times import check_opens, label_bars, unknown_timeframe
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
from nextbar.files.table import FileError, Mask, Table, counted, distinct, first, quoted
from nextbar.files.values import read_values
from nextbar.ingest import sanity
from nextbar.ingest.gate import admit
from nextbar.ingest.sanity import Context, Fault, Kind
from nextbar.markets import market_of
from nextbar.timeframes import MINUTE, Timeframe

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "Path | pd.DataFrame"
_FEW_OUTSIDE = 100  # one row in so many may have an open or close far outside its range
_CLOCK_HINT = " or, if the clocks went back then, give the file's zone with --timezone"


@dataclass(frozen=True)
class FileOptions:
    """How to read a file. Without the market's `timezone`, stamps with no offset are UTC."""

    timeframe: Timeframe | None = None
    timezone: str | None = None
    stamps: Edge | None = None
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
    except NextbarError as error:
        place = f"{name}, {error.place}" if isinstance(error, FileError) and error.place else name
        raise NextbarError(f"{place}: {error}") from error
    return BarFile(**vars(found)) if found.timeframe else found


def _read(table: Table, options: FileOptions, *, infer: bool) -> LooseBarFile:
    # No stamp needs a zone yet, so an empty file counts as zoned.
    nothing = LooseBarFile(Bars.empty(), options.timeframe, table.symbol, zoned=True, notes=())
    if not len(table):
        return nothing
    features = [column_of(table, name) for name in options.features]
    roles = find_roles(table, options.columns, features, closes_only=options.closes_only)
    table = replace(table, stamp=roles.stamp)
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
    stamps = read_stamps(table, roles, options.dates)
    edge = roles.edge or options.stamps
    labels = label_bars(table, stamps, values, options.timeframe, options.timezone, edge)
    market = market_of(zone=options.timezone, calendar=options.calendar)
    if options.calendar and labels.intraday and edge is None:
        check_opens(labels, market)
    named = dict(zip(options.features, values.T[len(COLUMNS) :], strict=True))
    given = Bars(labels.time, values[:, : len(COLUMNS)], named)
    zone_known = stamps.zoned or options.timezone is not None or not labels.intraday
    door = _Door(table, roles.stamp, given, labels.timeframe, zone_known)
    bars = admit(given, Context(labels.timeframe, market, Bars.empty()), door.report)
    notes += door.notes + _widening_notes(table, values)
    if infer and labels.timeframe is None:
        raise unknown_timeframe(labels.spacing)
    notes += sanity.jump_notes(bars, intraday=labels.intraday)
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


@dataclass
class _Door:
    """Reports the gate's faults by their place in the file: as a note, or as a refusal."""

    table: Table
    stamp: int
    bars: Bars
    timeframe: Timeframe | None
    zone_known: bool
    notes: list[str] = field(default_factory=list)

    def report(self, fault: Fault) -> None:
        table, row = self.table, fault.row
        rows = np.isin(np.arange(len(table)), fault.rows)
        match fault.kind:
            case Kind.COPY:
                self.notes.append(f"Merged {counted(len(fault.rows), 'repeated row')}.")
            case Kind.OUTSIDE_RANGE if len(fault.rows) <= len(table) / _FEW_OUTSIDE:
                text = "Dropped {} whose high and low do not enclose open and close"
                self.notes += table.note(rows, text)
            case Kind.OUTSIDE_RANGE:
                raise _range_error(table, self.bars.values, rows)
            case Kind.OFF_GRID:
                self.notes += table.note(rows, "Dropped {} off the grid of the other bars")
            case Kind.SPARSE:
                pass  # the timeframe was read from this spacing, or stated by the user
            case Kind.DUPLICATE:
                raise self._duplicate_error(int(fault.rows[0]), row)
            case Kind.OVERLAP if self.timeframe:
                raise table.error(
                    row,
                    f"the row of {table.quote(row, self.stamp)} falls inside another bar of "
                    f"{counted(self.timeframe.seconds // MINUTE, 'minute')}. "
                    "Keep whole bars of one timeframe in a file.",
                )
            case _:
                raise table.error(row, f"{fault.cause}.")

    def _duplicate_error(self, earlier: int, row: int) -> FileError:
        table, pair = self.table, self.bars[np.array([earlier, row])]
        both = np.column_stack([pair.values, *pair.features.values()])
        column = first(~np.isclose(both[:1], both[1:], 0, 0, equal_nan=True)[0])
        name, (old, new) = [*COLUMNS, *pair.features][column], both[:, column]
        hint = "" if self.zone_known else _CLOCK_HINT
        return table.error(
            row,
            f"the bar of {table.quote(row, self.stamp)} is also at {table.place(earlier)}, "
            f"with the {name} {old:.15g} there and {new:.15g} here. "
            f"Remove one of the conflicting duplicates{hint}.",
        )


def _widening_notes(table: Table, values: Float64s) -> list[str]:
    """Rounding apart, misses in many rows mean wrong columns, such as an adjusted close."""
    inside, missed = sanity.outside_range(values, 0), sanity.outside_range(values, 1e-6)
    if missed.sum() > max(len(values) / 3, 5):
        raise _range_error(table, values, missed)
    text = "Widened the high or low of {} to enclose open and close"
    return table.note(inside & ~sanity.outside_range(values), text, "bar")


def _range_error(table: Table, values: Float64s, wrong: Mask) -> FileError:
    cause = f"{sanity.range_cause(values[first(wrong)])} ({counted(wrong.sum(), 'row')} like it)"
    return table.error(first(wrong), f"{cause}. Correct the row, or the columns' names.")
