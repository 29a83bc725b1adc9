"""Delimited text into a table: finds the separator, the header and the bars, and splits them."""

import codecs
import csv
import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from nextbar.files.dates import looks_like_stamp
from nextbar.files.roles import is_symbol, mixed_symbols, price_names, time_columns
from nextbar.files.table import (
    Column,
    FileError,
    Table,
    check_cells,
    counted,
    first,
    matches,
    quoted,
)

SEPARATORS = ("\t", ";", "|", ",", " ")
HEAD_LINES = 200

_NUMBER = re.compile(r"\W*[A-Z]{0,3}\W*\d[\d\s.,'\u2019]*(e[-+]?\d+)?\s?\S{0,4}", re.IGNORECASE)
_EDGE_BYTES = 2**18
_WIDEST = 5_000
_MOST_RAGGED = 1_000_000
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|summe|average|итого|合計|合计):?$")


@dataclass(frozen=True)
class Layout:
    """A text's layout: `start` lines lie above the first bar; a typical row has `width` cells."""

    separator: str
    names: tuple[str, ...]
    start: int
    width: int
    header_line: int = 0
    symbol: str | None = None


def cells_of(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]


def count_numbers(cells: list[str]) -> int:
    return sum(len(cell) < 40 and bool(_NUMBER.fullmatch(cell)) for cell in cells)


def has_stamp(cells: list[str]) -> bool:
    return any(map(looks_like_stamp, cells))


def find_layout(lines: list[str]) -> Layout:
    for number, line in enumerate(lines):
        rows = {sep: cells_of(line, sep) for sep in SEPARATORS if sep in line}
        for separator, cells in rows.items():
            if _is_header(cells) and _splits_what_follows(lines[number + 1 :], separator):
                return _below_header(lines, number, separator)
        for separator, cells in rows.items():
            # A line of dates and figures may be a summary above the real table.
            below = (cells_of(line, separator) for line in lines[number + 1 : number + 4])
            is_bar = len(cells) >= 5 and has_stamp(cells) and count_numbers(cells) >= 4
            if is_bar and not any(map(_is_header, below)):
                return _without_header(lines, number, separator)
    for number, (above, line) in enumerate(pairwise(lines)):  # too few columns for whole bars
        for separator in SEPARATORS[:-1]:
            names, cells = cells_of(above, separator), cells_of(line, separator)
            if 1 < len(names) == len(cells) and has_stamp(cells) and not has_stamp(names):
                return _below_header(lines, number, separator)
    number, line = next((n, line) for n, line in enumerate([*lines, "?"], 1) if line.strip())
    raise FileError(
        f"{quoted(line)} does not begin a file of bars. Expected columns for the time, open, high, "
        "low and close, with or without a header.",
        f"line {number}",
    )


def _is_header(cells: list[str]) -> bool:
    return len(price_names(cells)) >= 3 and not has_stamp(cells)


def _splits_what_follows(lines: list[str], separator: str) -> bool:
    """A title can name the prices too, as in 'Open High Low Close of Brent'."""
    rows = [cells_of(line, separator) for line in lines[:20] if line.strip()]
    return not rows or (not _is_header(rows[0]) and any(len(cells) >= 4 for cells in rows))


def _without_header(lines: list[str], start: int, separator: str) -> Layout:
    # Without names, only the first row can say what the layout is.
    width = min(_typical_width(lines[start:], separator), len(cells_of(lines[start], separator)))
    above = cells_of(lines[start - 1], separator) if start else []
    if sum(map(bool, above)) >= 5 and abs(len(above) - width) <= 1:
        # Names that are not known must not be passed over: the columns could be anything.
        if count_numbers(above) < 4:
            return _below_header(lines, start - 1, separator)
        start -= 1
    return Layout(separator, (), start, width)


def _below_header(lines: list[str], header: int, separator: str) -> Layout:
    names = cells_of(lines[header].lstrip("#"), separator)
    start = header + 1
    while start < len(lines):
        cells = cells_of(lines[start], separator)
        if cells and not is_symbol(cells[0]) and (has_stamp(cells) or count_numbers(cells) >= 4):
            break
        start += 1
    width = _typical_width(lines[start:], separator) or len(names)
    if width == len(names) + 1 and _has_row_names(names, cells_of(lines[start], separator)):
        names.insert(0, "")
    symbol = _symbol(lines, header, start, separator)
    return Layout(separator, tuple(names), start, width, header + 1, symbol)


def _has_row_names(names: list[str], cells: list[str]) -> bool:
    """R writes no name above its first column."""
    if not time_columns(names):
        return bool(cells[-1])
    return not looks_like_stamp(cells[0]) and time_columns(names)[0] == 0 and has_stamp(cells[1:2])


def _typical_width(lines: list[str], separator: str) -> int:
    widths = Counter(len(cells_of(line, separator)) for line in lines[:50] if separator in line)
    return widths.most_common(1)[0][0] if widths else 0


def _symbol(lines: list[str], header: int, start: int, separator: str) -> str | None:
    """The symbol from a second header row, which pandas writes for a download from yfinance."""
    prices = price_names(cells_of(lines[header], separator)).values()
    columns = sorted(column for rivals in prices for column in rivals)
    for number in range(max(header - 1, 0), start):
        cells = cells_of(lines[number], separator)
        above = [cells[column] for column in columns if column < len(cells) and cells[column]]
        symbols = list(dict.fromkeys(above))
        if number == header or len(above) < 4:
            continue
        labelled = any(map(is_symbol, cells))
        if labelled and len(symbols) > 1:
            raise FileError(mixed_symbols(*symbols[:2]), f"line {number + 1}")
        if labelled or (len(symbols) == 1 and not cells[0] and symbols[0].isupper()):
            return symbols[0]
    return None


def split_text(data: bytes) -> Table:
    """`data` is UTF-8. It can be large, so it is copied only where it has to be changed."""
    data = data.removeprefix(codecs.BOM_UTF8)
    if b"\r" in data and data.count(b"\r") != data.count(b"\n"):
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    head = data[:_EDGE_BYTES].split(b"\n", HEAD_LINES)[:HEAD_LINES]
    if not any(map(bytes.strip, head)) and not data.strip():
        return Table((), (), np.empty(0, np.int64), ",")
    layout = find_layout([_text(line) for line in head])
    begin = sum(len(line) + 1 for line in head[: layout.start])
    end, footer = _end_of_bars(data, begin, layout.separator)
    body = memoryview(data)[begin:end]
    if layout.separator == " ":
        body = memoryview(re.sub(rb"(?m)^ +| +(?= |\r|$)", b"", body))
    elif b'"' in data and (hidden := f'{layout.separator} "'.encode()) in data:
        body = memoryview(bytes(body).replace(hidden, hidden.replace(b" ", b"")))
    table = _split(body, data.count(b"\n", begin, end), layout)
    table = table.only(reduce(pc.or_, (c.is_valid() for c in table.columns)).to_numpy(False))
    _check_surplus(table)
    notes = (f"Left out {counted(footer, 'line')} of text below the bars.",) if footer else ()
    return replace(table, notes=notes)


def _text(line: bytes) -> str:
    return line.decode(errors="replace").strip("\r\0\x1a")


def _end_of_bars(data: bytes, begin: int, separator: str) -> tuple[int, int]:
    """Where the last bar's line ends, and how many lines of remarks or totals come after it."""
    end, footer = len(data), 0
    for _ in range(HEAD_LINES):
        start = data.rfind(b"\n", 0, end - 1) + 1
        if start <= begin or end - start > _EDGE_BYTES:
            break
        cells = cells_of(_text(data[start:end].rstrip(b"\n")), separator)
        if not _is_remark(cells):
            break
        end, footer = start, footer + any(cells)
    return end, footer


def _is_remark(cells: list[str]) -> bool:
    if count_numbers(cells) < 4:
        return not has_stamp(cells[:1])
    if _TOTAL.match(cells[0]):
        return True
    return cells[0].replace(" ", "").rstrip(":").isalpha() and not has_stamp(cells)


def _split(body: memoryview, newlines: int, layout: Layout) -> Table:
    width = max(layout.width, len(layout.names))
    count = newlines + (bytes(body[-1:]) not in (b"", b"\n"))
    if width > _WIDEST:
        raise FileError(f"it has {width:,} columns, and the limit is {_WIDEST:,}.")
    check_cells(count, width)
    columns, ragged = _parse(body, layout)
    columns += [pa.nulls(len(columns[0]), pa.string())] * (width - layout.width)
    if ragged:
        columns = _with_ragged(columns, ragged, layout)
    lines = layout.start + 1 + np.arange(len(columns[0]))
    table = Table(
        layout.names, tuple(columns), lines, layout.separator, layout.header_line, layout.symbol
    )
    return table if len(table) == count else _with_broken_cells(table)


def _parse(body: memoryview, layout: Layout) -> tuple[list[Column], dict[int, str]]:
    """The columns of the rows of typical width, and the text of the other rows by their index."""
    ragged: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        ragged[row.number - 1] = row.text
        return "skip" if len(ragged) <= _MOST_RAGGED else "error"

    if not body:
        return [pa.array([], pa.string())] * layout.width, ragged
    names = [str(column) for column in range(layout.width)]
    # Rows are numbered only on one thread, and one block spares joining the pieces.
    read = arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(body) + 1)
    parse = arrow_csv.ParseOptions(
        delimiter=layout.separator, ignore_empty_lines=False, invalid_row_handler=set_aside
    )
    types = dict.fromkeys(names, pa.string())
    convert = arrow_csv.ConvertOptions(
        column_types=types, strings_can_be_null=True, null_values=["", "null"], check_utf8=False
    )
    try:
        columns = arrow_csv.read_csv(pa.py_buffer(body), read, parse, convert).columns
    except pa.ArrowInvalid as error:
        cause = f"too many rows do not have the {layout.width} cells of the first ones"
        place = f"line {layout.start + 1 + min(ragged, default=0)}"
        raise FileError(f"{cause}. Keep one layout in a file.", place) from error
    return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in columns], ragged


def _with_ragged(columns: list[Column], ragged: dict[int, str], layout: Layout) -> list[Column]:
    """Short rows are padded; long ones may have only empty cells to spare."""
    width = len(columns)
    rows = []
    for index, text in ragged.items():
        cells = cells_of(text, layout.separator)
        if "\n" in text:
            raise _open_quote(layout.start + 1 + index)
        if any(cells[width:]) and count_numbers(cells) >= 4:
            raise _surplus(layout.start + 1 + index, quoted(text), width)
        rows.append([cell or None for cell in cells[:width]] + [None] * (width - len(cells)))
    is_ragged = np.zeros(len(columns[0]) + len(rows), bool)
    is_ragged[list(ragged)] = True
    order = np.argsort(np.argsort(is_ragged, kind="stable"))
    return [
        pa.concat_arrays([column, pa.array(cells, pa.string())]).take(order)
        for column, cells in zip(columns, zip(*rows, strict=True), strict=True)
    ]


def _with_broken_cells(table: Table) -> Table:
    """Renumber for quoted cells that span lines, which must be remarks and not swallowed bars."""
    texts = [column.fill_null("") for column in table.columns]
    breaks = sum(pc.count_substring(text, "\n").to_numpy() for text in texts)
    lines = table.lines + np.cumsum(breaks) - breaks
    swallowed = np.logical_or.reduce([matches(text, r"\n(.*\d[,;|\t ]){4}") for text in texts])
    if swallowed.any():
        raise _open_quote(lines[first(swallowed)])
    return replace(table, lines=lines)


def _check_surplus(table: Table) -> None:
    """Cells past the header's end mean that values were cut in two at a comma."""
    for column in range(len(table.names) or len(table.columns), len(table.columns)):
        filled = matches(table.text(column), r"\d")
        if filled.any():
            row = first(filled)
            raise _surplus(table.lines[row], table.quote(row, column), len(table.names))


def _surplus(line: int, value: str, width: int) -> FileError:
    remedy = "Put quotes round values that hold the separator, and keep one layout in a file."
    return FileError(f"{value} goes past the file's {width} columns. {remedy}", f"line {line}")


def _open_quote(line: int) -> FileError:
    return FileError('a quote (") opens here and is not closed. Remove it.', f"line {line}")
