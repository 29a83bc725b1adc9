"""The series that were added over HTTP, each with the keys of its `[[series]]` as JSON."""

import json
from typing import Any

from nextbar.store.database import Database, run

SeriesName = tuple[str, str]
"""A symbol and a timeframe."""

_ADD = "INSERT INTO watchlist (symbol, timeframe, owner, settings) VALUES (?, ?, ?, ?)"


class StoredWatchlist:
    """One instance's entries. A database that is not shared gives them all, as after a restore."""

    def __init__(self, database: Database) -> None:
        self._database, self._owner = database, database.instance

    def read(self) -> dict[SeriesName, dict[str, Any]]:
        sql = (
            "SELECT symbol, timeframe, settings FROM watchlist WHERE ? IN ('', owner) ORDER BY 1, 2"
        )
        with self._database.transaction() as connection:
            rows = run(connection, sql, self._owner).fetchall()
        return {(symbol, timeframe): json.loads(settings) for symbol, timeframe, settings in rows}

    def write(self, changes: dict[SeriesName, dict[str, Any] | None]) -> None:
        """Sets or, for None, deletes these entries, all or none."""
        with self._database.transaction(write=True) as connection:
            for name, settings in changes.items():
                run(connection, "DELETE FROM watchlist WHERE symbol = ? AND timeframe = ?", *name)
                if settings is not None:
                    run(connection, _ADD, *name, self._owner, json.dumps(settings))
