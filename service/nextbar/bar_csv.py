"""Bars as CSV, for the command line and the API alike."""

from collections.abc import Iterator

import orjson

from nextbar.bars import COLUMNS, Bars
from nextbar.clock import iso

CHUNK_BARS = 50_000


def csv_chunks(bars: Bars) -> Iterator[str]:
    """The header, and then the bars, many lines at a time. An unknown volume is empty."""
    yield ",".join(["time", *COLUMNS]) + "\n"
    for start in range(0, len(bars), CHUNK_BARS):
        yield _lines(bars[start : start + CHUNK_BARS])


def _lines(bars: Bars) -> str:
    table = orjson.dumps(bars.values.copy(order="C"), option=orjson.OPT_SERIALIZE_NUMPY).decode()
    rows = table[2:-2].replace("null", "").split("],[")
    return "".join(
        f"{iso(time)},{row}\n" for time, row in zip(bars.time.tolist(), rows, strict=True)
    )
