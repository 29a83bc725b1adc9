"""The default database: one file in the data folder."""

import logging
from collections.abc import Collection
from pathlib import Path

from sqlalchemy import URL, Connection, NullPool, create_engine

from nextbar.bars import Feed
from nextbar.errors import NextbarError
from nextbar.store.database import Database, StoreError, run, scalar
from nextbar.system.atomic import atomic_write

log = logging.getLogger(__name__)

BUSY_SECONDS = 2


class SQLite(Database):
    def __init__(self, path: Path) -> None:
        options = {"check_same_thread": False, "timeout": BUSY_SECONDS, "isolation_level": None}
        url = URL.create("sqlite", database=str(path))
        super().__init__(create_engine(url, connect_args=options, poolclass=NullPool))
        self._path = path
        self._inode = 0

    def verify(self) -> None:
        """SQLite notices a damaged page only when it reads it, so all are read."""
        with self.transaction() as connection:
            found = scalar(connection, "PRAGMA quick_check(1)")
        if found != "ok":
            raise StoreError(self._damaged(found.splitlines()[-1]))

    def _explained(self, cause: str) -> str:
        damaged = "malformed" in cause or "not a database" in cause
        return self._damaged(cause) if damaged else super()._explained(cause)

    def _damaged(self, cause: str) -> str:
        return (
            f"{self._path} is damaged ({cause}). With the service stopped, move it and its -wal"
            " file away, and put a backup in its place. With no backup, `sqlite3 DAMAGED .recover"
            f" | sqlite3 {self._path.name}` saves what can be read; with no file, it starts anew"
        )

    def claim(self, series: Collection[Feed]) -> None:
        """The lock on the data folder already keeps other writers out."""

    def owner(self, feed: Feed) -> str:
        return ""

    def copy_to(self, path: Path) -> None:
        with self.transaction() as connection:
            run(connection, "VACUUM INTO ?", str(path))

    def _prepare(self, connection: Connection) -> None:
        run(connection, "PRAGMA journal_mode = WAL")
        # A commit has reached the disk before anyone hears of it.
        run(connection, "PRAGMA synchronous = FULL")
        self._inode = self._path.stat().st_ino

    def _begin_writing(self, connection: Connection) -> None:
        run(connection, "BEGIN IMMEDIATE")

    def _connected(self, write: bool) -> Connection:
        # SQLite goes on writing to a deleted file, and all of it is lost when the process ends.
        if write and self._connection is not None:
            try:
                if not self._path.exists():
                    self._restore_file()
                elif self._path.stat().st_ino != self._inode:
                    raise StoreError("it was replaced; restart to use the new one")
            except (OSError, NextbarError) as error:
                raise StoreError(f"the database file is out of reach: {error}") from error
        return super()._connected(write)

    def _restore_file(self) -> None:
        log.error("the database file %s has vanished; writing it out again", self._path)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(self._path) as copy:
            self.copy_to(copy)
            self._disconnect()
            for suffix in ("-wal", "-shm"):
                Path(f"{self._path}{suffix}").unlink(missing_ok=True)
