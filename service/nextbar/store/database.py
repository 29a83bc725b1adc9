"""One connection to a database, used by one thread at a time.

A single connection is enough, since latest forecasts are served from memory. It also means that
the session which writes a series is the very one that holds its lock.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, CursorResult, Engine
from sqlalchemy.exc import DBAPIError

from nextbar.bars import Feed
from nextbar.errors import NextbarError


class StoreError(NextbarError):
    """The database cannot be used at the moment."""


class Database(ABC):
    """What SQLite and PostgreSQL have in common."""

    instance = ""
    """This service's name among those that share the database; empty if none can."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._connection: Connection | None = None
        self._lock = threading.RLock()
        self._closed = False

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[Connection]:
        with self._lock:
            if self._closed:
                raise StoreError("the store is closed")
            try:
                connection = self._connected(write)
                with connection.begin():
                    if write:
                        self._begin_writing(connection)
                    yield connection
            except DBAPIError as error:
                if error.connection_invalidated:
                    self._disconnect()
                cause = str(error.orig).strip().splitlines()[0]
                raise StoreError(self._explained(cause)) from error

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._disconnect()

    def verify(self) -> None:
        """Raises if the stored data is damaged. A database server sees to that itself."""
        return

    def _explained(self, cause: str) -> str:
        return f"the database failed: {cause}"

    @abstractmethod
    def claim(self, series: Collection[Feed]) -> None:
        """Becomes the only writer of these series, and lets go of all others."""

    @abstractmethod
    def owner(self, feed: Feed) -> str:
        """Whose copy of a feed this instance uses; empty for the common one."""

    @abstractmethod
    def copy_to(self, path: Path) -> None:
        """Writes the store, as of one instant, to a new SQLite file."""

    @abstractmethod
    def _prepare(self, connection: Connection) -> None:
        """Sets up a new connection."""

    @abstractmethod
    def _begin_writing(self, connection: Connection) -> None: ...

    def _connected(self, write: bool) -> Connection:
        if self._connection is None:
            self._connection = self._engine.connect()
            try:
                self._prepare(self._connection)
                self._connection.commit()
            except BaseException:
                self._disconnect()
                raise
        return self._connection

    def _disconnect(self) -> None:
        if self._connection is not None:
            with suppress(DBAPIError):
                self._connection.close()
        self._connection = None


def run(connection: Connection, sql: str, *values: Any) -> "CursorResult[*tuple[Any, ...]]":
    """Runs SQL that both databases understand, with a ? for each value.

    Plain tuples cost a fifth of what SQLAlchemy's expressions do, and this is paid for each bar.
    """
    return connection.exec_driver_sql(_in_dialect(connection, sql), values)


def run_each(connection: Connection, sql: str, rows: Sequence[tuple[Any, ...]]) -> None:
    if rows:
        connection.exec_driver_sql(_in_dialect(connection, sql), rows)


def _in_dialect(connection: Connection, sql: str) -> str:
    return sql if connection.dialect.paramstyle == "qmark" else sql.replace("?", "%s")
