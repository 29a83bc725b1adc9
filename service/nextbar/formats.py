"""Forecast rows and bars as JSON and CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import orjson

from nextbar.bars import COLUMNS, Bars, Feed, Float64s
from nextbar.clock import iso
from nextbar.schema import FIELDS, TIMES, Cells, Forecast, Status, cells_of

CHUNK_BARS = 50_000

_NAMES = ("symbol", "timeframe", *FIELDS)
_STATUS_CELL = list(FIELDS).index("origin") + 1  # in CSV, so that newer fields move no column
_TIME_CELLS = [list(FIELDS).index(name) for name in TIMES]


def as_dict(feed: Feed, row: Forecast, status: Status | None = None) -> dict[str, Any]:
    """The row as bots see it. History has no status: it shows rows as they were issued."""
    fields = _named(feed, _cells(row, status))
    if status:
        fields["status"] = status
    return fields


def json_items(feed: Feed, rows: Iterable[Cells]) -> bytes:
    """Issued rows as the items of a JSON array."""
    return orjson.dumps([_named(feed, cells) for cells in rows])[1:-1]


def csv_header(*, status: bool = False) -> str:
    names = _with_status(list(FIELDS), "status" if status else None)
    return ",".join(["symbol", "timeframe", *names]) + "\n"


def csv_line(feed: Feed, row: Forecast, status: Status | None = None) -> bytes:
    return csv_text(feed, [_cells(row, status)], status)


def csv_text(feed: Feed, rows: Iterable[Cells], status: Status | None = None) -> bytes:
    if not (table := [_with_status(_with_iso_times(cells), status) for cells in rows]):
        return b""
    # orjson writes numbers as the JSON routes do, and ten times faster than repr. A row's own
    # words hold no comma or quote.
    name = f"{_quoted(feed.symbol)},{feed.timeframe},".encode()
    text = orjson.dumps(table)[2:-2].translate(None, b'"').replace(b"null", b"")
    return name + text.replace(b"],[", b"\n" + name) + b"\n"


def bars_csv(bars: Bars) -> Iterator[str]:
    """The header, and then the bars, many lines at a time. What is unknown is empty."""
    yield ",".join(["time", *COLUMNS, *map(_quoted, bars.features)]) + "\n"
    for start in range(0, len(bars), CHUNK_BARS):
        chunk = bars[start : start + CHUNK_BARS]
        values = np.column_stack([chunk.values, *chunk.features.values()])
        table = orjson.dumps(values.copy(order="C"), option=orjson.OPT_SERIALIZE_NUMPY)
        rows = table.decode()[2:-2].replace("null", "").split("],[")
        times = map(iso, chunk.time.tolist())
        yield "".join(f"{time},{row}\n" for time, row in zip(times, rows, strict=True))


def covariance_csv(
    bar_time: str, horizon: int, statuses: Mapping[str, Status], matrix: Float64s
) -> bytes:
    """A line for each symbol, with its own status and its row of the matrix."""
    lines = [",".join(["symbol,bar_time,horizon,status", *map(_quoted, statuses)])]
    for (symbol, status), row in zip(statuses.items(), matrix.tolist(), strict=True):
        numbers = orjson.dumps(row)[1:-1].decode()
        lines.append(f"{_quoted(symbol)},{bar_time},{horizon},{status},{numbers}")
    return "\n".join([*lines, ""]).encode()


def _cells(row: Forecast, status: Status | None) -> Cells:
    if status == "expired" and row.horizon == 1:
        row = replace(row, signal=0, reason="expired")
    return cells_of(row)


def _named(feed: Feed, cells: Cells) -> dict[str, Any]:
    return dict(zip(_NAMES, [feed.symbol, feed.timeframe, *_with_iso_times(cells)], strict=True))


def _with_iso_times(cells: Cells) -> list[Any]:
    shown = list(cells)
    for at in _TIME_CELLS:
        shown[at] = iso(shown[at])
    return shown


def _with_status(cells: list[Any], status: str | None) -> list[Any]:
    if status:
        cells.insert(_STATUS_CELL, status)
    return cells


@lru_cache(maxsize=4096)
def _quoted(text: str) -> str:
    """A cell that a spreadsheet shows as text, and does not run as a formula."""
    cell = io.StringIO()
    shown = f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
    csv.writer(cell).writerow([shown])
    return cell.getvalue().removesuffix("\r\n")
