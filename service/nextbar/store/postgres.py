"""PostgreSQL, which instances with different watchlists can share."""

import hashlib
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection, MetaData, NullPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError

from nextbar.bars import Feed
from nextbar.store.database import Database, StoreError, run, scalar
from nextbar.store.sqlite import SQLite
from nextbar.store.tables import metadata

# A server that has gone silent must not hold the connection, and with it every series, for ever.
_DEADLINES = {"connect_timeout": 5, "tcp_user_timeout": 30_000, "keepalives_idle": 30}
_OUR_TABLES = {*metadata.tables, "alembic_version"}


class Postgres(Database):
    def __init__(self, url: str, instance: str) -> None:
        try:
            address = make_url(url).set(drivername="postgresql+psycopg")
            super().__init__(create_engine(address, connect_args=_DEADLINES, poolclass=NullPool))
        except (ArgumentError, ValueError):
            raise StoreError("database_url must look like postgresql://user@host/name") from None
        except ImportError:
            raise StoreError("database_url needs the extra: install nextbar[postgres]") from None
        self.instance = instance
        self._series: frozenset[Feed] = frozenset()

    def claim(self, series: Collection[Feed]) -> None:
        with self.transaction() as connection:
            _lock(connection, [feed for feed in series if feed not in self._series])
            _unlock(connection, self._series.difference(series))
            self._series = frozenset(series)

    def owner(self, feed: Feed) -> str:
        return "" if feed in self._series else self.instance

    def copy_to(self, path: Path) -> None:
        with (
            self.transaction() as source,
            closing(SQLite(path)) as copy,
            copy.transaction(write=True) as target,
        ):
            run(source, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            # The tables as they are there, which before a migration is not as they are here.
            schema = MetaData()
            schema.reflect(source, only=lambda name, _: name in _OUR_TABLES)
            for table in schema.tables.values():
                for column in table.columns:
                    column.type, column.server_default = column.type.as_generic(), None
                table.create(target)
                rows = source.execute(table.select().execution_options(yield_per=5_000))
                for batch in rows.mappings().partitions():
                    target.execute(table.insert(), list(map(dict, batch)))

    def _prepare(self, connection: Connection) -> None:
        run(connection, "SET lock_timeout = '10s'")
        _lock(connection, self._series)

    def _begin_writing(self, connection: Connection) -> None:
        """Rows have one writer each, so there is nothing to wait for."""


def _lock(connection: Connection, series: Collection[Feed]) -> None:
    taken: list[Feed] = []
    for feed in series:
        if not scalar(connection, "SELECT pg_try_advisory_lock(?)", _key(feed)):
            _unlock(connection, taken)
            raise StoreError(f"another instance writes {feed}; take it off one of the watchlists")
        taken.append(feed)


def _unlock(connection: Connection, series: Collection[Feed]) -> None:
    for feed in series:
        run(connection, "SELECT pg_advisory_unlock(?)", _key(feed))


def _key(feed: Feed) -> int:
    name = f"{feed.symbol} {feed.timeframe}".encode()
    return int.from_bytes(hashlib.sha256(name).digest()[:8], signed=True)
