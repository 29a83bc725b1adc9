"""A file's cells, each row with its line number, and the limits on their size."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nextbar.errors import NextbarError

Column: TypeAlias = Any  # a pyarrow array, which has no type stubs
Mask = NDArray[np.bool_]
Integers = NDArray[np.int64]
# Ten years of one-minute bars, round the clock, fit both limits.
MAX_BYTES = 512 * 2**20
MAX_CELLS = 100_000_000
_REMEDY = "Split it, or export a shorter period."


class FileError(NextbarError):
    """A fault in a file. The reader puts the file's name in front."""

    def __init__(self, cause: str, place: str | None = None) -> None:
        super().__init__(cause)
        self.place = place


@dataclass(frozen=True)
class Table:
    """A file's cells by column. Only text has a `separator`, and only a header gives `names`."""

    names: tuple[str, ...]
    columns: tuple[Column, ...]
    lines: Integers
    separator: str | None = None
    header_line: int = 0
    symbol: str | None = None
    notes: tuple[str, ...] = ()
    stamp: int = 0  # the column that dates a row in a note

    def __len__(self) -> int:
        return len(self.lines)

    def only(self, rows: Mask) -> Self:
        if rows.all():
            return self
        columns = tuple(column.filter(rows) for column in self.columns)
        return replace(self, columns=columns, lines=self.lines[rows])

    def text(self, column: int, rows: int | None = None) -> Column:
        """A column, or its first rows, as trimmed strings; an empty cell is ''."""
        return _strings(self.columns[column][:rows])

    def quote(self, row: int, column: int) -> str:
        return quoted(_strings(self.columns[column][row : row + 1])[0].as_py())

    def place(self, row: int) -> str:
        return f"{'line' if self.separator else 'row'} {self.lines[row]}"

    def note(self, rows: Mask, text: str, noun: str = "row") -> list[str]:
        """A sentence on these rows, if there are any, with their count for the braces."""
        if not rows.any():
            return []
        start, end = (self.quote(row, self.stamp) for row in np.flatnonzero(rows)[[0, -1]])
        dates = start if start == end else f"from {start} to {end}"
        count = counted(rows.sum(), noun)
        return [f"{text.format(count)} (the first at {self.place(first(rows))}), dated {dates}."]

    def error(self, row: int, cause: str) -> FileError:
        return FileError(cause, self.place(row))


def _strings(cells: Column) -> Column:
    if pa.types.is_timestamp(cells.type):
        # In UTC, since pyarrow looks for zones in a database that not every system has.
        cells = cells.cast(pa.timestamp(cells.type.unit))
    return pc.utf8_trim_whitespace(cells.cast(pa.string()).fill_null(""))


def quoted(text: str) -> str:
    """A user's text, short and free of control characters, for a message."""
    return repr(text if len(text) <= 80 else text[:77] + "...")


def time_text(seconds: int) -> str:
    return str(np.int64(seconds).astype("M8[s]")).replace("T", " ")[:-3]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first(rows: Mask) -> int:
    return int(rows.argmax())


def commonest(values: Integers) -> int:
    """The most frequent value; of several, the smallest."""
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def matches(cells: Column, pattern: str) -> Mask:
    return np.asarray(pc.match_substring_regex(cells, pattern))


def distinct(cells: Column) -> tuple[list[str], Integers]:
    """The different strings in order of appearance, and each row's index among them."""
    encoded = cells.dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise FileError(f"it holds more than the limit of {MAX_BYTES // 2**20} MiB. {_REMEDY}")


def check_cells(rows: int, columns: int) -> None:
    """Empty or repeated cells cost little on disk and a lot in memory, so they are counted too."""
    if rows * columns > MAX_CELLS:
        raise FileError(
            f"{rows:,} rows of {columns:,} columns pass the limit of {MAX_CELLS:,} cells. {_REMEDY}"
        )
