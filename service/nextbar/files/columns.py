"""Which column holds what: by its name or, where there is none, by its content."""

import re
from dataclasses import dataclass
from itertools import chain, permutations
from typing import Literal

import numpy as np

from nextbar.bars import Float64s
from nextbar.files import names
from nextbar.files.dates import looks_like_stamp
from nextbar.files.table import FileError, Integers, Table, distinct, matches, quoted

_SAMPLE_ROWS = 200
_CLOCK = r"^(\d{1,2}:\d\d.*|([01]?\d|2[0-4])?([0-5]?\d){1,2})$"


@dataclass(frozen=True)
class Roles:
    """Column numbers. `volumes` are alternatives, each the sum of its columns."""

    stamp: int
    clock: int | None
    prices: tuple[int, ...]
    volumes: tuple[tuple[int, ...], ...]
    symbol: int | None
    stamps: Literal["open", "close"] | None = (
        None  # "open" or "close", if the column's name says so
    )


def find_roles(table: Table) -> Roles:
    return _by_name(table) if table.names else _by_position(table)


def _by_name(table: Table) -> Roles:
    header = table.names
    prices = _named_prices(table)
    stamp, clock = _named_time(table, prices)
    real = names.volume_columns(header, prices[-1])[:1] + names.columns_named(header, "ticks")[:1]
    sides = (*names.columns_named(header, "up")[:1], *names.columns_named(header, "down")[:1])
    volumes = tuple((column,) for column in real) or ((sides,) if len(sides) == 2 else ())
    symbol = next((c for c in names.columns_named(header, "symbol") if c != stamp), None)
    edges: dict[Literal["open", "close"], str] = {"open": "start", "close": "end"}
    edge = next((e for e in edges if stamp in names.columns_named(header, edges[e])), None)
    return Roles(stamp, clock, prices, volumes, symbol, edge)


def _named_prices(table: Table) -> tuple[int, ...]:
    found = names.price_names(table.names)
    if missing := [role for role in names.PRICES if role not in found]:
        raise _header_error(
            table, f"has no column for the {', '.join(missing)}", "A bar needs all four."
        )
    for role, columns in found.items():
        if len(columns) > 1:
            rivals = " and ".join(quoted(table.names[column]) for column in columns[:2])
            raise _header_error(
                table, f"has both {rivals} for the {role}", "Keep one symbol in each file."
            )
    return tuple(found[role][0] for role in names.PRICES)


def _named_time(table: Table, prices: tuple[int, ...]) -> tuple[int, int | None]:
    named = names.time_columns(table.names)
    dated = [column for column in named if _mostly_stamps(table, column)]
    others = (c for c in range(len(table.names)) if c not in prices and _is_dated(table, c))
    serial = [0] if 0 not in prices and _share(table, 0, r"^[2-6]\d{4}([.,]\d+)?$") == 1 else []
    stamp = next(chain(dated, others, named, serial), None)
    if stamp is None:
        raise _header_error(table, "has no column for the time", "Name it 'time' or 'date'.")
    if _has_time_of_day(table, stamp):
        return stamp, None
    # A bare date gives way to a fuller stamp, and is completed by a column of clock times.
    ends = names.columns_named(table.names, "end")
    for column in dated:
        if column not in ends and _has_time_of_day(table, column):
            return column, None
    clocks = (
        column
        for column in named
        if column != stamp
        and column not in ends
        and _share(table, column, _CLOCK if column in dated else r"\d") > 0.5
    )
    return stamp, next(clocks, None)


def _header_error(table: Table, fault: str, remedy: str) -> FileError:
    place = f"line {table.header_line}" if table.separator else None
    return FileError(f"the header {quoted(', '.join(table.names))} {fault}. {remedy}", place)


def _by_position(table: Table) -> Roles:
    width = len(table.columns)
    stamp = next((c for c in range(width) if _mostly_stamps(table, c)), 0)
    words = [c for c in range(width) if c != stamp and _share(table, c, r"^\^?\pL[^:]*$") > 0.5]
    rest = [c for c in range(stamp + 1, width) if c not in words]
    clock = rest.pop(0) if len(rest) > 4 and _is_clock(table, stamp, rest[0]) else None
    rest = [column for column in rest if not _is_dated(table, column)]
    if len(rest) < 4:
        raise table.error(0, "expected a time and four prices. Add a header to name the columns.")
    symbol = next((c for c in words if c <= stamp + 2), None)
    return Roles(stamp, clock, tuple(rest[:4]), tuple((c,) for c in rest[4:6]), symbol)


def _is_clock(table: Table, stamp: int, column: int) -> bool:
    """Digits alone, such as 1030, may as well be a price. They are a time if dates repeat."""
    if _share(table, column, r"^\d{1,2}:\d\d") > 0.5:
        return True
    if _has_time_of_day(table, stamp) or _share(table, column, _CLOCK) < 0.9:
        return False
    days, rows = distinct(table.text(stamp, _SAMPLE_ROWS))
    return len(days) < 0.6 * len(rows) or _share(table, column, r"^0") > 0.5


def _share(table: Table, column: int, pattern: str) -> float:
    cells = table.text(column, _SAMPLE_ROWS)
    return float(matches(cells, pattern).sum() / max(matches(cells, ".").sum(), 1))


def _mostly_stamps(table: Table, column: int) -> bool:
    cells = [cell for cell in table.text(column, 20).to_pylist() if cell]
    return 2 * sum(map(looks_like_stamp, cells)) > len(cells)


def _is_dated(table: Table, column: int) -> bool:
    """Stamps that cannot be mistaken for volumes, as bare digits could unless they come first."""
    is_number = _share(table, column, r"^\d+(\.\d*)?$") > 0.5
    return _mostly_stamps(table, column) and (column == 0 or not is_number)


def _has_time_of_day(table: Table, column: int) -> bool:
    timed = _share(table, column, r"\d:\d\d|\d{9}|\d{8}[ T]\d{4}")
    return timed > _share(table, column, r"[ T]0?0:00(:00)?(\.0+)?$")


def price_order(table: Table, prices: Float64s, time: Integers) -> list[int]:
    """Which of four unnamed columns are open, high, low and close.

    The high and the low enclose the others. Of the other two the first is the open, unless it is
    plainly the second that carries on from the bar before.
    """
    sample = prices[np.argsort(time[:5000], kind="stable")]
    if np.median(sample.min(axis=1) / sample.max(axis=1)) < 0.5:
        raise table.error(
            0,
            "the four numbers after the time are not one bar's prices. Add a header to name them.",
        )
    on_top = (sample == sample.max(axis=1, keepdims=True)).sum(axis=0)
    at_bottom = (sample == sample.min(axis=1, keepdims=True)).sum(axis=0)
    pairs = [(1, 2), *permutations(range(4), 2)]
    high, low = max(pairs, key=lambda pair: on_top[pair[0]] + at_bottom[pair[1]])
    one, other = (column for column in range(4) if column not in (high, low))
    if len(sample) >= 5:
        forward = np.median(np.abs(sample[1:, one] - sample[:-1, other]))
        backward = np.median(np.abs(sample[1:, other] - sample[:-1, one]))
        if backward < (0.6 if len(sample) >= 40 else 0.2) * forward:
            one, other = other, one
    return [one, high, low, other]


def is_utc(table: Table, column: int) -> bool:
    """Whether a name such as 'Gmt time' gives the zone of the stamps under it."""
    name = table.names[column] if table.names else ""
    return bool(re.search(r"(?i)(?<![a-z])(utc|gmt)(?![a-z]|\s*[-+])", name))
