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

from sqlalchemy import Connection, Engine
from sqlalchemy.engine.interfaces import DBAPICursor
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
        self._engine, self._driver_error = engine, engine.dialect.loaded_dbapi.Error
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
                    try:
                        if write:
                            self._begin_writing(connection)
                        yield connection
                    except self._driver_error as error:
                        if connection.dialect.is_disconnect(error, connection.connection, None):
                            connection.invalidate()  # or a failed rollback would hide the cause
                        raise
            except (DBAPIError, self._driver_error) as error:
                if self._connection is not None and self._connection.invalidated:
                    self._disconnect()
                cause = str(getattr(error, "orig", error)).strip().splitlines()[0]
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
                with self._connection.begin():
                    self._prepare(self._connection)
            except BaseException:
                self._disconnect()
                raise
        return self._connection

    def _disconnect(self) -> None:
        if self._connection is not None:
            with suppress(DBAPIError):
                self._connection.close()
        self._connection = None


def run(connection: Connection, sql: str, *values: Any) -> DBAPICursor:
    """Runs SQL that both databases understand, with a ? for each value.

    It goes straight to the driver: SQLAlchemy's results cost several times what a bar's queries do.
    """
    cursor = connection.connection.cursor()
    cursor.execute(_in_dialect(connection, sql), values)
    return cursor


def scalar(connection: Connection, sql: str, *values: Any) -> Any:
    """The first cell that a query gives, or None if it gives no row."""
    rows = run(connection, sql, *values).fetchall()
    return rows[0][0] if rows else None


def run_each(connection: Connection, sql: str, rows: Sequence[tuple[Any, ...]]) -> None:
    if rows:
        connection.connection.cursor().executemany(_in_dialect(connection, sql), rows)


def _in_dialect(connection: Connection, sql: str) -> str:
    return sql if connection.dialect.paramstyle == "qmark" else sql.replace("?", "%s")
