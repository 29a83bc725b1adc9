"""Bars are stored in pages, each a plain array that covers a fixed span of time.

Every night reads thousands of bars for each series. As rows they would keep the interpreter
from answering requests for milliseconds at a time; as pages they take microseconds.

A page's features, if it has any, are their names as a line of JSON and then their columns.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np
import orjson
from sqlalchemy import Connection

from nextbar.bars import COLUMNS, Bars, Float64s, PriceAdjustment
from nextbar.store.database import run, run_each
from nextbar.timeframes import Timeframe

PAGE_BARS = 64  # 3 kB, so that a new bar rewrites one page of the database
UNBOUNDED = 2**62
_BAR = np.dtype([("time", "<i8"), ("values", "<f8", len(COLUMNS))])

_Page = tuple[bytes, bytes | None]  # its bars and its features


class Pages:
    """The bars of one feed."""

    def __init__(self, connection: Connection, feed_id: int, timeframe: Timeframe) -> None:
        self._connection, self._feed_id = connection, feed_id
        self._span = PAGE_BARS * timeframe.seconds

    def read(
        self, start: int | None, end: int | None, last: int | None, first: int | None = None
    ) -> Bars:
        """The bars from `start` to `end`, and of those only the `last` or else the `first` few."""
        backwards, most = (False, first) if last is None else (True, last)
        pages: list[_Page] = []
        count = 0
        # Each page holds a bar at least, but the one read first may hold none within the span.
        for page in self._pages(start, end, UNBOUNDED if most is None else most + 1, backwards):
            count += len(page[0]) // _BAR.itemsize if pages else 0
            pages.append(page)
            if most is not None and count >= most:
                break
        return _unpacked(pages[::-1] if backwards else pages).between(start, end, last)[:first]

    def write(self, bars: Bars) -> None:
        if len(bars):
            first, final = int(bars.time[0]), int(bars.time[-1])
            whole_pages = first - first % self._span, final - final % self._span + self._span - 1
            self._replace(self.read(*whole_pages, None).merged(bars))

    def adjust(self, adjustment: PriceAdjustment) -> None:
        self._replace(self.read(None, None, None).adjusted(adjustment))

    def delete(self, start: int, end: int) -> None:
        first, final = start // self._span, end // self._span
        edges = [self.read(n * self._span, (n + 1) * self._span - 1, None) for n in {first, final}]
        sql = "DELETE FROM bar_pages WHERE feed_id = ? AND page BETWEEN ? AND ?"
        run(self._connection, sql, self._feed_id, first, final)
        for page in edges:
            self._replace(page.without(start, end))

    def delete_before(self, time: int) -> None:
        sql = "DELETE FROM bar_pages WHERE feed_id = ? AND page < ?"
        run(self._connection, sql, self._feed_id, time // self._span)

    def _pages(
        self, start: int | None, end: int | None, most: int, backwards: bool
    ) -> Iterator[_Page]:
        sql = (
            "SELECT bars, features FROM bar_pages WHERE feed_id = ? AND page BETWEEN ? AND ?"
            f" ORDER BY page {'DESC' if backwards else 'ASC'} LIMIT ?"
        )
        lowest = -UNBOUNDED if start is None else start // self._span
        highest = UNBOUNDED if end is None else end // self._span
        with closing(run(self._connection, sql, self._feed_id, lowest, highest, most)) as rows:
            yield from iter(rows.fetchone, None)

    def _replace(self, bars: Bars) -> None:
        table = np.empty(len(bars), _BAR)
        table["time"], table["values"] = bars.time, bars.values
        numbers = bars.time // self._span
        starts = [0, *((numbers[1:] != numbers[:-1]).nonzero()[0] + 1).tolist()]
        rows = [
            (
                self._feed_id,
                int(numbers[start]),
                table[start:stop].tobytes(),
                _packed_features(bars, slice(start, stop)),
            )
            for start, stop in zip(starts, [*starts[1:], len(bars)], strict=True)
            if stop > start
        ]
        sql = (
            "INSERT INTO bar_pages (feed_id, page, bars, features) VALUES (?, ?, ?, ?)"
            " ON CONFLICT (feed_id, page)"
            " DO UPDATE SET bars = excluded.bars, features = excluded.features"
        )
        run_each(self._connection, sql, rows)


def _packed_features(bars: Bars, rows: slice) -> bytes | None:
    names = [name for name, column in bars.features.items() if not np.isnan(column[rows]).all()]
    if not names:
        return None
    columns = np.array([bars.features[name][rows] for name in names], "<f8")
    return orjson.dumps(names) + b"\n" + columns.tobytes()


def _unpacked(pages: Sequence[_Page]) -> Bars:
    table = np.frombuffer(b"".join(bars for bars, _ in pages), _BAR)
    features: dict[str, Float64s] = defaultdict(lambda: np.full(len(table), np.nan))
    stop = 0
    for bars, packed in pages:
        start, stop = stop, stop + len(bars) // _BAR.itemsize
        if packed:
            names, _, columns = packed.partition(b"\n")
            values = np.frombuffer(columns, "<f8").reshape(-1, stop - start)
            for name, column in zip(orjson.loads(names), values, strict=True):
                features[name][start:stop] = column
    return Bars(table["time"].copy(), table["values"].copy(), dict(features))
