"""Reads and writes what the service keeps."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from sqlalchemy import Connection

from nextbar.bars import Bars, Feed
from nextbar.markets import Market
from nextbar.schema import FIELDS, Cells, Forecast, cells_of
from nextbar.store import retention
from nextbar.store.added_series import SeriesName, StoredWatchlist
from nextbar.store.database import Database, StoreError, run, run_each, scalar
from nextbar.store.handover import handovers
from nextbar.store.pages import UNBOUNDED, Pages
from nextbar.store.records import Checkpoint, Checksummed, Event, Promotion, WriteBatch
from nextbar.timeframes import Timeframe

log = logging.getLogger(__name__)

PROBE_BYTES = 2**20


def _insert(table: str, columns: Iterable[str], on_conflict: str = "") -> str:
    names = ["feed_id", *columns]
    marks = ", ".join("?" * len(names))
    return f"INSERT INTO {table} ({', '.join(names)}) VALUES ({marks}) {on_conflict}"


def _upsert(table: str, *columns: str) -> str:
    changes = ", ".join(f"{name} = excluded.{name}" for name in columns)
    return _insert(table, columns, f"ON CONFLICT (feed_id) DO UPDATE SET {changes}")


_FORECAST = ", ".join(FIELDS)
_FLAGS = [at for at, field in enumerate(FIELDS.values()) if field.kind is bool]
_ADD_FORECAST = _insert("forecasts", [*FIELDS, "event"])
# A rebuild takes the same decisions again, and the first stays on record.
_ADD_PROMOTION = _insert("promotions", Promotion._fields, "ON CONFLICT DO NOTHING")
_ADD_PROBE = _insert("bar_pages", ["page", "bars"], "ON CONFLICT DO NOTHING")
_SET_STATE = _upsert("states", "cursor", "forecaster", "record")
_SET_MODEL = _upsert("models", "weights")
_SET_FEED = (
    "INSERT INTO feeds (owner, source, symbol, timeframe, zone, calendar, last_writer)"
    " VALUES (?, ?, ?, ?, ?, ?, ?)"
    " ON CONFLICT (owner, source, symbol, timeframe)"
    " DO UPDATE SET zone = excluded.zone, calendar = excluded.calendar RETURNING id"
)
_SET_WRITER = (
    "UPDATE feeds SET last_writer = ?"
    " WHERE owner = ? AND source = ? AND symbol = ? AND timeframe = ?"
)


class _Known(NamedTuple):
    id: int
    market: Market


class Store:
    """Bars, rows and state by feed. Methods raise `StoreError` while the database is down."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.watchlist = StoredWatchlist(database)
        self._known: dict[Feed, _Known] = {}
        self._claimed: tuple[set[Feed], set[Feed]] = (set(), set())  # series and inputs
        self.write_error: str | None = None
        with database.transaction() as connection:
            sql = "SELECT max(event) FROM forecasts WHERE event IS NOT NULL"
            self.last_event: int = scalar(connection, sql) or 0

    def claim(self, series: Collection[Feed], inputs: Collection[Feed] = ()) -> None:
        """Becomes the only writer of these series. Each keeps what it stored under another name."""
        series, inputs = set(series), set(inputs)
        old_series, old_inputs = self._claimed
        self._database.claim(series)
        # Only a series that stays claimed is sure to keep its owner and its market.
        self._known = {feed: self._known[feed] for feed in series & old_series & self._known.keys()}
        self._claimed = series, inputs
        added = (series - old_series) | (inputs - series - (old_inputs - old_series))
        owners = {feed: self._database.owner(feed) for feed in added}
        with self._database.transaction() as connection:
            found = list(handovers(connection, owners, series, inputs))
            if instance := self._database.instance:
                run_each(connection, _SET_WRITER, [(instance, *self._name(feed)) for feed in added])
        if found:
            with self._writing() as connection:
                for feed, market, apply in found:
                    known = self._find(connection, feed)
                    apply(
                        connection, known.id if known else self._register(connection, feed, market)
                    )

    @contextmanager
    def claiming(self, series: Collection[Feed], inputs: Collection[Feed]) -> Iterator[None]:
        """A claim that is taken back if it, or the block, raises."""
        before = self._claimed
        try:
            self.claim(series, inputs)
            yield
        except BaseException:
            with suppress(StoreError):
                self.claim(*before)
            raise

    def former_series(self, symbol: str, timeframe: str) -> Feed | None:
        """The feed of that name which has been learned as a series, whether followed now or not."""
        sql = (
            "SELECT source FROM feeds JOIN states ON feed_id = id"
            " WHERE owner = '' AND symbol = ? AND timeframe = ?"
        )
        if not (symbol.isprintable() and timeframe in list(Timeframe)):
            return None
        with self._database.transaction() as connection:
            source = scalar(connection, sql, symbol, timeframe)
        return Feed(source, symbol, Timeframe(timeframe)) if source else None

    def commit(self, batches: Sequence[WriteBatch]) -> list[Event]:
        """Stores all of the batches or none, and returns what is news for the stream."""
        with self._writing() as connection:
            events = [event for batch in batches for event in self._write(connection, batch)]
        self._recovered()
        return events

    def probe(self) -> None:
        """Keeps `write_error` current while no bars arrive."""
        with suppress(StoreError):
            with self._writing() as connection:
                run(connection, "SELECT 1")
            if self.write_error:  # a full disk shows only when something is written
                with self._writing() as connection:
                    run(connection, _ADD_PROBE, 0, 0, bytes(PROBE_BYTES))  # no feed has id 0
                with self._writing() as connection:
                    run(connection, "DELETE FROM bar_pages WHERE feed_id = 0")
                self._recovered()

    def market(self, feed: Feed) -> Market | None:
        if feed in self._known:
            return self._known[feed].market
        with self._database.transaction() as connection:
            known = self._find(connection, feed)
        return known.market if known else None

    def bars(
        self,
        feed: Feed,
        *,
        start: int | None = None,
        end: int | None = None,
        last: int | None = None,
        first: int | None = None,
    ) -> Bars:
        with self._database.transaction() as connection:
            as_series = None if feed in self._claimed[1] else self._find_series(connection, feed)
            if known := as_series or self._find(connection, feed):
                return Pages(connection, known.id, feed.timeframe).read(start, end, last, first)
        return Bars.empty()

    def checkpoint(self, feed: Feed) -> Checkpoint | None:
        sql = (
            "SELECT cursor, forecaster, record, weights"
            " FROM states LEFT JOIN models USING (feed_id) WHERE feed_id = ?"
        )
        for cursor, forecaster, record, weights in self._select(feed, sql):
            return Checkpoint(
                cursor,
                Checksummed(forecaster),
                Checksummed(record),
                weights and Checksummed(weights),
            )
        return None

    def forecasts(
        self,
        feed: Feed,
        start: int | None = None,
        end: int | None = None,
        limit: int = UNBOUNDED,
        horizon: int = 1,
    ) -> list[Forecast]:
        """A horizon's first `limit` rows with a `bar_time` from `start` to `end`, both included."""
        return list(map(_forecast, self._span(_FORECAST, feed, start, end, limit, horizon)))

    def forecast_cells(self, feed: Feed, start: int, end: int, horizon: int) -> list[Cells]:
        """The cells of each row that `forecasts` would give."""
        return list(map(_cells, self._span(_FORECAST, feed, start, end, UNBOUNDED, horizon)))

    def forecast_times(
        self, feed: Feed, start: int | None, end: int | None, limit: int, horizon: int
    ) -> list[int]:
        """The `bar_time` of each row that `forecasts` would give."""
        return [time for (time,) in self._span("bar_time", feed, start, end, limit, horizon)]

    def latest(self, feed: Feed) -> list[Forecast]:
        """The rows of the newest bar that has any, by horizon."""
        sql = (
            f"SELECT {_FORECAST} FROM forecasts WHERE (feed_id, bar_time) = (SELECT feed_id,"
            " bar_time FROM forecasts WHERE feed_id = ? ORDER BY bar_time DESC LIMIT 1)"
            " ORDER BY horizon"
        )
        return [_forecast(row) for row in self._select(feed, sql)]

    def promotions(self, feed: Feed, last: int = UNBOUNDED) -> list[Promotion]:
        """The newest decisions first."""
        columns = ", ".join(Promotion._fields)
        sql = f"SELECT {columns} FROM promotions WHERE feed_id = ? ORDER BY bar_time DESC LIMIT ?"
        rows = map(Promotion._make, self._select(feed, sql, last))
        return [row._replace(promoted=bool(row.promoted)) for row in rows]

    def events(self, feeds: Collection[Feed], after: int, limit: int = UNBOUNDED) -> list[Event]:
        with self._database.transaction() as connection:
            found = ((self._find_series(connection, feed), feed) for feed in feeds)
            names = {known.id: feed for known, feed in found if known}
            # "+ 0" keeps the planner on the index of events, away from the feeds' whole history.
            sql = (
                f"SELECT event, feed_id, {_FORECAST} FROM forecasts WHERE event > ?"
                f" AND feed_id + 0 IN ({', '.join(map(str, [0, *names]))}) ORDER BY event LIMIT ?"
            )
            rows = run(connection, sql, after, limit).fetchall()
        return [Event(row[0], names[row[1]], _forecast(row[2:])) for row in rows]

    def prune(self, feed: Feed, before: int, keep_bars: int) -> int:
        """Deletes what is older than `before`, but for the newest forecast and bars.

        Returns how many forecasts that was.
        """
        with self._database.transaction(write=True) as connection:
            known = self._find(connection, feed)
            return retention.prune(connection, feed, known.id, before, keep_bars) if known else 0

    def prune_removed(self, before: int, keep_bars: int, spared: Collection[SeriesName]) -> None:
        """The same for the feeds that are no longer followed; one with nothing newer goes whole."""
        with self._database.transaction() as connection:
            feeds = list(retention.own_feeds(connection, self._database.instance))
        for feed, feed_id in feeds:
            if not any(feed in claimed for claimed in self._claimed) and feed[1:] not in spared:
                with self._writing() as connection:
                    self._known.pop(feed, None)
                    retention.prune_removed(connection, feed, feed_id, before, keep_bars)

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        try:
            with self._database.transaction(write=True) as connection:
                yield connection
        except BaseException as error:
            self._known = {}  # it may name feeds that were rolled back
            if isinstance(error, StoreError):
                if self.write_error is None:
                    log.error("%s; the latest forecasts are still served", error)
                self.write_error = str(error)
            raise

    def _recovered(self) -> None:
        if self.write_error:
            log.info("the store can be written again")
        self.write_error = None

    def _write(self, connection: Connection, batch: WriteBatch) -> list[Event]:
        update = batch.update
        feed_id = self._register(connection, update.feed, update.market)
        pages = Pages(connection, feed_id, update.feed.timeframe)
        if update.adjustment:
            pages.adjust(update.adjustment)
        if update.deleted:
            pages.delete(*update.deleted)
        pages.write(update.bars)
        if batch.checkpoint:
            *state, weights = batch.checkpoint
            run(connection, _SET_STATE, feed_id, *state)
            if weights:
                run(connection, _SET_MODEL, feed_id, weights)
        run_each(connection, _ADD_PROMOTION, [(feed_id, *row) for row in batch.promotions])

        news = enumerate(batch.forecasts, self.last_event + 1)
        events = [Event(number, update.feed, forecast) for number, forecast in news]
        self.last_event += len(events)
        rows: list[tuple[Any, ...]] = [(feed_id, *cells_of(row), None) for row in batch.backfill]
        rows += [(feed_id, *cells_of(event.forecast), event.number) for event in events]
        run_each(connection, _ADD_FORECAST, rows)
        return events

    def _span(
        self, columns: str, feed: Feed, start: int | None, end: int | None, limit: int, horizon: int
    ) -> Sequence[Sequence[Any]]:
        sql = (
            f"SELECT {columns} FROM forecasts WHERE feed_id = ? AND bar_time BETWEEN ? AND ?"
            " AND horizon = ? ORDER BY bar_time LIMIT ?"
        )
        span = -UNBOUNDED if start is None else start, UNBOUNDED if end is None else end
        return self._select(feed, sql, *span, horizon, limit)

    def _select(self, feed: Feed, sql: str, *values: int) -> Sequence[Sequence[Any]]:
        with self._database.transaction() as connection:
            known = self._find_series(connection, feed)
            return run(connection, sql, known.id, *values).fetchall() if known else []

    def _find(self, connection: Connection, feed: Feed) -> _Known | None:
        """The copy of a feed that this instance writes."""
        known = self._known.get(feed) or _look_up(connection, *self._name(feed))
        if known:
            self._known[feed] = known
        return known

    def _find_series(self, connection: Connection, feed: Feed) -> _Known | None:
        """The copy that holds its history as a series, which stays when it is removed."""
        owner, *name = self._name(feed)
        return _look_up(connection, "", *name) if owner else self._find(connection, feed)

    def _register(self, connection: Connection, feed: Feed, market: Market) -> int:
        known = self._find(connection, feed)
        if known is None or known.market != market:
            values = *self._name(feed), market.zone, market.calendar, self._database.instance
            known = self._known[feed] = _Known(scalar(connection, _SET_FEED, *values), market)
        return known.id

    def _name(self, feed: Feed) -> tuple[str, str, str, str]:
        return self._database.owner(feed), feed.source, feed.symbol, feed.timeframe.value


def _look_up(connection: Connection, *name: str) -> _Known | None:
    sql = (
        "SELECT id, zone, calendar FROM feeds"
        " WHERE owner = ? AND source = ? AND symbol = ? AND timeframe = ?"
    )
    for feed_id, zone, calendar in run(connection, sql, *name).fetchall():
        return _Known(feed_id, Market(zone, calendar))
    return None


def _cells(stored: Cells) -> Cells:
    cells = list(stored)
    for at in _FLAGS:  # SQLite has no booleans
        cells[at] = bool(cells[at])
    return cells


def _forecast(stored: Cells) -> Forecast:
    return Forecast(*_cells(stored))
