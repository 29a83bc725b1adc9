"""A source of your own: bars from a SQLite table that another program fills.

The table is `minutes(symbol, time, open, high, low, close, volume)`, where `time` is a bar's open
in seconds since 1970. With this folder on PYTHONPATH and MINUTES_DB naming the database:

    [sources]
    recorder = "own_source:Recorder"

    [[series]]
    symbol = "BTC/USDT"
    source = "recorder"
    timeframes = ["5m", "1h"]
"""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np

from nextbar.bars import Bars
from nextbar.markets import Market
from nextbar.sources.protocol import Reply, SourceError
from nextbar.timeframes import Timeframe

QUERY = """
    SELECT time, open, high, low, close, volume FROM minutes
    WHERE symbol = ? AND time >= ? ORDER BY time
"""


class Recorder:
    timeframes = (Timeframe.M1,)  # nextbar builds the others

    def __init__(self) -> None:
        self.address = Path(os.environ["MINUTES_DB"]).absolute().as_uri() + "?mode=ro"

    def fetch(self, symbol: str, timeframe: Timeframe, start: int | None, now: int) -> Reply:
        try:
            with closing(sqlite3.connect(self.address, uri=True)) as database:
                rows = database.execute(QUERY, (symbol, start or 0)).fetchall()
        except sqlite3.Error as error:
            raise SourceError(f"Cannot read {self.address}: {error}.") from error
        table = np.array(rows, np.float64).reshape(-1, 6)
        return Reply(Bars(table[:, 0].astype(np.int64), table[:, 1:]), Market("UTC", "24/7"))
