"""Whether calendars agree with real intraday bars: `python -m benchmarks.hours`.

The last year of each series in ../shared/data is given to the real service by a source that shows
each bar once it has closed. The clock stops around every pause, in the bars or in the calendar, and
jumps over the unbroken runs between them.
"""

import math
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.tables import print_table
from nextbar.bars import Bars, Feed, Times
from nextbar.clock import iso
from nextbar.live.service import open_service
from nextbar.markets import Market, market_of
from nextbar.markets.sessions import month_and_day
from nextbar.markets.zones import YEAR, index_times
from nextbar.settings import Settings
from nextbar.sources.protocol import Reply
from nextbar.timeframes import HOUR, MINUTE, Timeframe
from tests.support.clock import ManualClock, at
from tests.support.shared import DATA

DOC = Path(__file__).parents[1] / "docs" / "data.md"
HISTORY = 300  # bars that are there at the start
LOOK_SECONDS = 5 * MINUTE  # after a bar would have closed

# What Yahoo or MOEX gives a symbol of that kind, and what a user would set for a broker's.
CALENDARS = {
    "hours/yahoo_EURUSD_1h": "FX-LONDON",
    **dict.fromkeys(["bars/EURUSD_1h", "bars/EURUSD_1m"], "FX"),
    **dict.fromkeys(["bars/MCL_5m", "bars/BRENTCFD_1h"], "CME-ENERGY"),
    **dict.fromkeys(["bars/SPY_1h", "bars/SPY_5m", "bars/SPY_1m", "bars/AAPLCFD_15m"], "XNYS"),
    **dict.fromkeys(["bars/ROSN_1h", "bars/ROSN_10m"], "MOEX"),
    **dict.fromkeys(["bars/ROSNFUT_1h", "bars/BRFUT_1h", "bars/RTSFUT_1h"], "MOEX"),
    "bars/RTSI_15m": "MOEX-INDEX",
    **dict.fromkeys(["bars/ETHUSDT_1h", "bars/BTCUSD_1m", "bars/BTCUSDTPERP_5m"], "24/7"),
}


class Outcome(NamedTuple):
    """The number of rows, and the labels of the bars after which something was amiss."""

    rows: int
    holes: Times
    wrong: Times
    behind: Times


class Recording:
    """A source that gives the bars that have closed by the clock."""

    def __init__(self, bars: Bars, timeframe: Timeframe, market: Market) -> None:
        self.bars, self.market, self.timeframes = bars, market, (timeframe,)
        self.closes = market.close_times(bars.time, timeframe)

    def fetch(self, symbol: str, timeframe: Timeframe, start: int | None, now: int) -> Reply:
        closed = self.bars[: int(self.closes.searchsorted(now, "right"))]
        return Reply(closed.between(start, None), self.market, as_of=now)


def real_bars(name: str, start: str | None = None, end: str | None = None) -> Bars:
    """Those of the period, or else of the last year and the history before it."""
    table = pd.read_csv(DATA / f"{name}.csv.gz", index_col=0).rename(columns=str.lower)
    times = index_times(pd.DatetimeIndex(pd.to_datetime(table.index, utc=True)), local=False)
    bars = Bars(times, table[["open", "high", "low", "close", "volume"]].to_numpy(float, copy=True))
    if start and end:
        return bars.between(at(start), at(end))
    return bars[max(0, int(times.searchsorted(times[-1] - YEAR)) - HISTORY) :]


def holes_in(times: Times, timeframe: Timeframe, market: Market) -> Times:
    """The bars before a gap whose end has bars in most of the eight nearest weeks.

    Christmas, New Year and a gap that runs to the usual close are for the calendar to know.
    """
    local, found = market.local_times(times, timeframe), []
    weeks = np.array([-4, -3, -2, -1, 1, 2, 3, 4])[:, None] * Timeframe.W1.seconds
    for row in np.flatnonzero(np.diff(times) > timeframe.seconds):
        missing = np.arange(local[row] + timeframe.seconds, local[row + 1], timeframe.seconds)
        if market.calendar != "24/7" and np.isin(month_and_day(missing), (101, 1225)).any():
            continue
        others = missing + weeks
        known = ((local[0] <= others) & (others <= local[-1])).sum(axis=0)
        usual = np.isin(others, local).sum(axis=0) > known / 2
        if market.calendar == "24/7" or (len(usual) and usual[-1]) or len(usual) == 1:
            found.append(row)
    return times[found]


def fed(bars: Bars, timeframe: Timeframe, calendar: str, folder: Path) -> Outcome:
    market, feed = market_of(zone=None, calendar=calendar), Feed("yahoo", "X", timeframe)
    source, length = Recording(bars, timeframe, market), timeframe.seconds
    closes, first = source.closes, min(HISTORY, len(bars) // 4)
    pausing = market.next_bars(bars.time[:-1], timeframe)[0] > closes[:-1]
    pauses = np.flatnonzero(pausing | (np.diff(bars.time) > length))
    clock, behind = ManualClock(int(closes[first]) + 5), []
    series = {"symbol": "X", "source": "yahoo", "timeframes": [timeframe.value], "horizons": [1]}
    settings = Settings.model_validate({"data_dir": folder, "series": [series]})
    with open_service(settings, clock, {"yahoo": source}, 0.01) as service:

        def fetch_at(now: int) -> None:
            clock.now = max(clock.now, now)
            service.collector.poll()
            service.collector.wait()

        fetch_at(0)
        service.jobs.wait()
        for row in pauses[pauses >= first]:
            fetch_at(int(closes[row]) + 5)
            late = int(closes[row]) + length + LOOK_SECONDS
            for now in (*range(late, closes[row + 1], HOUR // 2), int(closes[row + 1]) - 1):
                clock.now = max(clock.now, now)
                if service.collector.health(feed).behind:
                    fetch_at(now)  # as the scheduler would have by now, if a fetch was due
                    if service.collector.health(feed).behind:
                        behind.append(row)
                        break
        clock.now = int(closes[-1])
        fetch_at(math.ceil(service.collector.next_due()))
        service.jobs.wait()
        rows = service.store.forecasts(feed, int(bars.time[first]), int(bars.time[-2]))
    labels, targets = np.array([(row.bar_time, row.target_time) for row in rows]).T
    following = bars.time[bars.time.searchsorted(labels, "right")]
    wrong = labels[(targets < following) | (targets >= following + length)]
    holes = holes_in(bars.time, timeframe, market)
    amiss = (np.setdiff1d(found, holes) for found in (wrong, bars.time[behind]))
    return Outcome(len(rows), np.intersect1d(wrong, holes), *amiss)


def main(names: list[str]) -> None:
    table = []
    for name in names or CALENDARS:
        with tempfile.TemporaryDirectory() as folder:
            timeframe = Timeframe(name.rpartition("_")[2])
            rows, holes, wrong, behind = fed(
                real_bars(name), timeframe, CALENDARS[name], Path(folder)
            )
        print(name, rows, "wrong after", *map(iso, wrong[:20]), flush=True)
        print(name, len(holes), "holes; behind after", *map(iso, behind[:20]), flush=True)
        counts = f"{rows:,}", len(holes), len(behind), len(wrong), f"{len(wrong) / rows:.2%}"
        table.append((len(wrong) / rows, (Path(name).name, CALENDARS[name], *counts)))
    header = "Series", "Calendar", "Rows", "Holes", "Times behind", "Wrong targets", "Share"
    ranked = [row for _, row in sorted(table, reverse=True)]
    print_table("Calendars against real bars", header, ranked, None if names else DOC)


if __name__ == "__main__":
    main(sys.argv[1:])
