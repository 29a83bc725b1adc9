"""Splitting delimited text into a table of strings that remembers each row's line."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from nextbar.files.layout import HEAD_LINES, Layout, cells_of, count_numbers, find_layout, has_stamp
from nextbar.files.limits import check_cells
from nextbar.files.table import Column, FileError, Table, counted, first, matches, quoted

_EDGE_CHARACTERS = 2**18
_WIDEST = 5_000


def split_text(text: str) -> Table:
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    text = text.lstrip("\ufeff").rstrip("\n \0\x1a")
    if not text:
        return Table((), (), np.empty(0, np.int64), ",")
    head = text[:_EDGE_CHARACTERS].split("\n", HEAD_LINES)[:HEAD_LINES]
    layout = find_layout(head)
    begin = sum(len(line) + 1 for line in head[: layout.start])
    body, footer = _without_footer(text[begin:], layout.separator)
    table = _split(_tidied(body, layout.separator), layout)
    _check_surplus(table)
    notes = (f"Left out {counted(footer, 'line')} of text below the bars.",) if footer else ()
    return replace(table, notes=notes)


def _without_footer(body: str, separator: str) -> tuple[str, int]:
    """The text up to its last bar, and how many lines of remarks or totals came after it."""
    end, footer = len(body), 0
    for line in reversed(body[-_EDGE_CHARACTERS:].rsplit("\n", HEAD_LINES)[1:]):
        cells = cells_of(line, separator)
        if count_numbers(cells) >= 4:
            is_total = cells[0][:1].isalpha() and not re.search(r"\d", cells[0])
            if has_stamp(cells) or not is_total:
                break
        elif has_stamp(cells[:1]):
            break
        end -= len(line) + 1
        footer += any(cells)
    return body[:end], footer


def _tidied(body: str, separator: str) -> str:
    """Without the spaces that align columns or that hide a cell's opening quote."""
    if separator == " ":
        return re.sub(r"(?m)^ +| +(?= |$)", "", body)
    return body.replace(f'{separator} "', f'{separator}"') if '"' in body else body


def _split(body: str, layout: Layout) -> Table:
    width = max(layout.width, len(layout.names))
    count = body.count("\n") + 1 if body else 0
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


def _parse(body: str, layout: Layout) -> tuple[list[Column], dict[int, str]]:
    """The columns of the rows of typical width, and the text of the other rows by their index."""
    ragged: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    if not body:
        return [pa.array([], pa.string())] * layout.width, ragged
    data = (body + "\n").encode()
    names = [str(column) for column in range(layout.width)]
    table = csv.read_csv(
        pa.py_buffer(data),
        # Rows are numbered only on one thread, and one block spares joining the pieces.
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(
            delimiter=layout.separator, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            strings_can_be_null=True,
            null_values=["", "null"],
            check_utf8=False,
        ),
    )
    return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns], ragged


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
    return FileError(
        f"{value} goes past the file's {width} columns. "
        "Put quotes round values that hold the separator, and one bar on each line.",
        f"line {line}",
    )


def _open_quote(line: int) -> FileError:
    return FileError('a quote (") opens here and is not closed. Remove it.', f"line {line}")
