"""Deletes what is older than the retention period."""

from collections.abc import Iterator

from sqlalchemy import Connection

from nextbar.bars import Feed
from nextbar.store.database import run, scalar
from nextbar.store.pages import Pages
from nextbar.timeframes import Timeframe

_TABLES = ("bar_pages", "forecasts", "promotions", "states", "models")


def prune(connection: Connection, feed: Feed, feed_id: int, before: int, keep_bars: int) -> int:
    """Keeps the newest bars, forecast and promotion. Returns how many forecasts were deleted."""
    pages = Pages(connection, feed_id, feed.timeframe)
    if not len(kept := pages.read(None, None, keep_bars)):
        return 0
    pages.delete_before(min(before, int(kept.time[0])))
    sql = (
        "DELETE FROM promotions WHERE feed_id = ? AND bar_time < ?"
        " AND bar_time < (SELECT max(bar_time) FROM promotions WHERE feed_id = ?)"
    )
    run(connection, sql, feed_id, before, feed_id)
    sql = "DELETE FROM forecasts WHERE feed_id = ? AND bar_time < ?"
    return run(connection, sql, feed_id, min(before, int(kept.time[-1]))).rowcount


def prune_removed(
    connection: Connection, feed: Feed, feed_id: int, before: int, keep_bars: int
) -> None:
    """It may be added again, so it keeps what a followed one would until all of it is old."""
    newest = Pages(connection, feed_id, feed.timeframe).read(None, None, 1).time
    sql = "SELECT 1 FROM forecasts WHERE feed_id = ? AND bar_time >= ? LIMIT 1"
    if (newest >= before).any() or scalar(connection, sql, feed_id, before):
        prune(connection, feed, feed_id, before, keep_bars)
        return
    for table in _TABLES:
        run(connection, f"DELETE FROM {table} WHERE feed_id = ?", feed_id)
    run(connection, "DELETE FROM feeds WHERE id = ?", feed_id)


def own_feeds(connection: Connection, instance: str) -> Iterator[tuple[Feed, int]]:
    """The feeds that this instance wrote last, with their ids. Others' may have other settings."""
    sql = "SELECT id, source, symbol, timeframe FROM feeds WHERE ? IN ('', last_writer)"
    for feed_id, source, symbol, timeframe in run(connection, sql, instance).fetchall():
        yield Feed(source, symbol, Timeframe(timeframe)), feed_id
