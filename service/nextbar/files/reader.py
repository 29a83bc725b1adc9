"""Reading a file of bars, step by step."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, overload

from nextbar.bars import VOLUME, Bars
from nextbar.errors import NextbarError
from nextbar.files.columns import find_roles, price_order
from nextbar.files.formats import load_table
from nextbar.files.labels import label_bars
from nextbar.files.names import PRICES
from nextbar.files.options import FileOptions
from nextbar.files.series import in_order, jump_notes, only_symbol
from nextbar.files.spacing import unknown_timeframe
from nextbar.files.stamps import read_stamps
from nextbar.files.table import FileError, Table
from nextbar.files.values import enclosed, read_values
from nextbar.timeframes import Timeframe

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
    path: Path, options: FileOptions = ..., *, growing: bool = ..., infer: Literal[True] = ...
) -> BarFile: ...
@overload
def read_bars(
    path: Path, options: FileOptions = ..., *, growing: bool = ..., infer: bool
) -> LooseBarFile: ...
def read_bars(
    path: Path, options: FileOptions = _DEFAULTS, *, growing: bool = False, infer: bool = True
) -> LooseBarFile:
    """Read a file, or raise a `NextbarError` that names the line, the cause and the remedy.

    `growing` means that another program appends to the file: a last line without its newline is
    left out and, if the timeframe is given, there may be no bars yet. With `infer` off, a
    timeframe that cannot be worked out is None instead of an error.
    """
    try:
        found = _read(load_table(path, growing=growing), options, infer=infer)
        if not len(found.bars) and not (growing and options.timeframe):
            raise FileError("it has no rows with prices. Check what was exported.")
    except FileError as error:
        place = f"{path}, {error.place}" if error.place else path
        raise NextbarError(f"{place}: {error}") from error
    if found.timeframe is None:
        return found
    return BarFile(found.bars, found.timeframe, found.symbol, found.zoned, found.notes)


def _read(table: Table, options: FileOptions, *, infer: bool) -> LooseBarFile:
    # No stamp needs a zone yet, so an empty file counts as zoned.
    nothing = LooseBarFile(Bars.empty(), options.timeframe, table.symbol, zoned=True, notes=())
    if not len(table):
        return nothing
    roles = find_roles(table)
    table, values, dropped = read_values(table, roles, options.decimal)
    if not len(table):
        return nothing
    notes = [*table.notes, *dropped]
    symbol = only_symbol(table, roles.symbol)
    stamps = read_stamps(table, roles, options.dates)
    if not table.names and (order := price_order(table, values[:, :VOLUME], stamps.wall)) != [
        0,
        1,
        2,
        3,
    ]:
        values = values[:, [*order, VOLUME]]
        found = ", ".join(PRICES[order.index(column)] for column in range(VOLUME))
        notes.append(f"The file has no header; its prices show that the order is {found}.")
    values, widened = enclosed(table, values)
    labels = label_bars(
        table, stamps, values, replace(options, stamps=roles.stamps or options.stamps)
    )
    zone_known = stamps.zoned or options.timezone is not None
    bars, merged = in_order(table, roles.stamp, labels, values, zone_known=zone_known)
    if infer and labels.timeframe is None:
        raise unknown_timeframe(labels.spacing)
    notes += [*widened, *merged, *jump_notes(bars, intraday=labels.intraday)]
    return LooseBarFile(bars, labels.timeframe, symbol, stamps.zoned, tuple(notes))
