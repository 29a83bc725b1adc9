"""Prints bars as CSV."""

import sys
from pathlib import Path
from typing import Any

import orjson

from nextbar import settings
from nextbar.bars import COLUMNS, Bars
from nextbar.clock import iso
from nextbar.naming import entry_of
from nextbar.offline.history import load, read_loosely
from nextbar.timeframes import Timeframe

CHUNK_BARS = 50_000


def print_bars(
    what: str, timeframe: Timeframe | None, config: Path | None, flags: dict[str, Any]
) -> None:
    chosen = settings.load(config)
    entry = entry_of(what, timeframe, chosen, flags)
    if entry.path and not entry.timeframes:
        bars = read_loosely(entry.path, entry)
    else:
        bars = load(entry, entry.timeframes, chosen).bars
    print("time", *COLUMNS, sep=",")
    for start in range(0, len(bars), CHUNK_BARS):
        sys.stdout.write(_lines(bars[start : start + CHUNK_BARS]))


def _lines(bars: Bars) -> str:
    table = orjson.dumps(bars.values.copy(order="C"), option=orjson.OPT_SERIALIZE_NUMPY).decode()
    rows = table[2:-2].replace("null", "").split("],[")
    return "".join(
        f"{iso(time)},{row}\n" for time, row in zip(bars.time.tolist(), rows, strict=True)
    )
