"""Forecast rows and bars as JSON and CSV."""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import orjson

from nextbar.bars import COLUMNS, Bars, Feed
from nextbar.clock import iso
from nextbar.schema import FIELDS, TIMES, Forecast, Status, cells_of

CHUNK_BARS = 50_000

_NAMES = ("symbol", "timeframe", *FIELDS)
_STATUS_CELL = list(FIELDS).index("origin") + 1  # in CSV, so that newer fields move no column
_TIME_CELLS = [list(FIELDS).index(name) for name in TIMES]


def as_dict(feed: Feed, row: Forecast, status: Status | None = None) -> dict[str, Any]:
    """The row as bots see it. History has no status: it shows rows as they were issued."""
    fields = dict(zip(_NAMES, [feed.symbol, feed.timeframe, *_cells(row, status)], strict=True))
    if status:
        fields["status"] = status
    return fields


def csv_header(*, status: bool = False) -> str:
    names = _with_status(list(FIELDS), "status" if status else None)
    return ",".join(["symbol", "timeframe", *names]) + "\n"


def csv_lines(feed: Feed, rows: Iterable[Forecast], status: Status | None = None) -> Iterator[str]:
    name = f"{_csv_text(feed.symbol)},{feed.timeframe}"
    for row in rows:
        # orjson writes numbers as the JSON routes do, and ten times faster than repr. A row's own
        # words hold no comma or quote.
        cells = orjson.dumps(_with_status(_cells(row, status), status)).translate(None, b'["]')
        yield f"{name},{cells.replace(b'null', b'').decode()}\n"


def bars_csv(bars: Bars) -> Iterator[str]:
    """The header, and then the bars, many lines at a time. What is unknown is empty."""
    yield ",".join(["time", *COLUMNS, *map(_csv_text, bars.features)]) + "\n"
    for start in range(0, len(bars), CHUNK_BARS):
        chunk = bars[start : start + CHUNK_BARS]
        values = np.column_stack([chunk.values, *chunk.features.values()])
        table = orjson.dumps(values.copy(order="C"), option=orjson.OPT_SERIALIZE_NUMPY)
        rows = table.decode()[2:-2].replace("null", "").split("],[")
        times = map(iso, chunk.time.tolist())
        yield "".join(f"{time},{row}\n" for time, row in zip(times, rows, strict=True))


def _cells(row: Forecast, status: Status | None) -> list[Any]:
    if status == "expired" and row.horizon == 1:
        row = replace(row, signal=0, reason="expired")
    cells = list(cells_of(row))
    for at in _TIME_CELLS:
        cells[at] = iso(cells[at])
    return cells


def _with_status(cells: list[Any], status: str | None) -> list[Any]:
    if status:
        cells.insert(_STATUS_CELL, status)
    return cells


@lru_cache(maxsize=4096)
def _csv_text(text: str) -> str:
    """A cell that a spreadsheet shows as text, and does not run as a formula."""
    cell = io.StringIO()
    shown = f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
    csv.writer(cell).writerow([shown])
    return cell.getvalue().removesuffix("\r\n")
