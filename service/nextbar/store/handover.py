"""Keeps a history with its symbol when the source changes, or an input becomes a series."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from nextbar.bars import Feed
from nextbar.markets import Market
from nextbar.store.database import run
from nextbar.store.pages import Pages


class _Stored(NamedTuple):
    id: int
    owner: str
    source: str
    market: Market
    was_series: bool


class Handover(NamedTuple):
    """`apply(connection, feed_id)` gives the feed what was stored under another name."""

    feed: Feed
    market: Market
    apply: Callable[[Connection, int], None]


def handovers(
    connection: Connection, owners: Mapping[Feed, str], series: set[Feed], inputs: set[Feed]
) -> Iterator[Handover]:
    """What these feeds take over. `owners` says whose copy of each is now used."""
    sql = (
        "SELECT symbol, timeframe, id, owner, source, zone, calendar, feed_id IS NOT NULL"
        " FROM feeds LEFT JOIN states ON feed_id = id"
    )
    stored = defaultdict(list)
    symbols, rows = {feed.symbol for feed in owners}, run(connection, sql).fetchall()
    for symbol, timeframe, number, owner, source, zone, calendar, learned in rows:
        if symbol in symbols:
            stored[symbol, timeframe].append(
                _Stored(number, owner, source, Market(zone, calendar), bool(learned))
            )
    for feed, owner in owners.items():
        for old in stored[feed.symbol, feed.timeframe.value]:
            if old.source == feed.source and old.owner != owner:
                yield Handover(feed, old.market, partial(_add_newer_bars, feed, old.id))
            elif old.source != feed.source and old.was_series and feed in series:
                still_read = feed._replace(source=old.source) in inputs
                yield Handover(feed, old.market, partial(_move_series, feed, old.id, still_read))


def _add_newer_bars(feed: Feed, old: int, connection: Connection, new: int) -> None:
    pages = Pages(connection, new, feed.timeframe)
    last = pages.read(None, None, 1).time
    start = int(last[0]) + 1 if len(last) else None
    pages.write(Pages(connection, old, feed.timeframe).read(start, None, None))


def _move_series(feed: Feed, old: int, still_read: bool, connection: Connection, new: int) -> None:
    """The new source's bars are then judged against the old one's, so none are spliced unseen."""
    if len(Pages(connection, new, feed.timeframe).read(None, None, 1)):
        run(connection, "DELETE FROM models WHERE feed_id = ?", old)  # learned from other bars
    else:
        _add_newer_bars(feed, old, connection, new)
        if not still_read:
            run(connection, "DELETE FROM bar_pages WHERE feed_id = ?", old)
    for table in ("forecasts", "promotions"):
        taken = f"SELECT bar_time FROM {table} WHERE feed_id = ?"
        sql = f"UPDATE {table} SET feed_id = ? WHERE feed_id = ? AND bar_time NOT IN ({taken})"
        run(connection, sql, new, old, new)
    for table in ("states", "models"):
        run(connection, f"DELETE FROM {table} WHERE feed_id = ?", new)
        run(connection, f"UPDATE {table} SET feed_id = ? WHERE feed_id = ?", new, old)
