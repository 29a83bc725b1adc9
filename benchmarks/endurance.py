"""Long runs on simulated markets: `python -m benchmarks.endurance [year] [soak] [kills]`.

Each raises if a forecast is missing, doubled, changed or wrongly timed.
"""

import gc
import logging
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from nextbar.timeframes import DAY, HOUR
from tests.support.clock import at
from tests.support.killing import kill_repeatedly
from tests.support.long_run import MARKETS, checked_rows, long_run, run_until

START = at("2025-01-01T00:00Z")
TIMEFRAMES = ["1h", "1d"]


def year(folder: Path) -> None:
    end = START + 365 * DAY
    with long_run(folder, MARKETS, TIMEFRAMES, START) as (service, yahoo):
        run_until(service, end + 2 * HOUR)
        print(
            "| Series | Bars | Live | Late | Requests a day | Requests a bar |\n" + "|---" * 6 + "|"
        )
        for feed in service.feeds.values():
            rows = checked_rows(service, yahoo, feed, START, end)
            origins, requests = Counter(row.origin for row in rows), yahoo.charts[feed[1:]]
            counts = f"{len(rows):,} | {origins['live']:,} | {origins['late']:,}"
            rates = f"{requests / 365:.1f} | {requests / len(rows):.2f}"
            print(f"| {feed.symbol} {feed.timeframe} | {counts} | {rates} |")


def soak(folder: Path) -> None:
    symbols = [*MARKETS, *(f"S{number}" for number in range(20))]
    process, end = psutil.Process(), START + 90 * DAY
    with long_run(folder, symbols, TIMEFRAMES, START, failing=0.1) as (service, yahoo):
        print("| Day | Memory, MB | Threads | Open files |\n" + "|---" * 4 + "|")
        for day in (7, 14, 30, 60, 90):
            run_until(service, START + day * DAY + 2 * HOUR)
            gc.collect()
            memory = process.memory_info().rss / 1e6
            print(
                f"| {day} | {memory:.0f} | {process.num_threads()} | {process.num_fds()} |",
                flush=True,
            )
        rows = sum(
            len(checked_rows(service, yahoo, feed, START, end)) for feed in service.feeds.values()
        )
        stats = service.collector.stats()["yahoo"]
    print(f"\n{len(symbols) * len(TIMEFRAMES)} series: each of {rows:,} bars has its forecast.")
    print(f"{sum(stats.errors.values()):,} of {stats.fetches:,} fetches failed.")


def kills(folder: Path) -> None:
    pushers = kill_repeatedly(folder, 100)
    bars, rows = (
        sum(each.acknowledged for each in pushers),
        sum(len(each.published) for each in pushers),
    )
    print(
        f"After 100 kills, all {bars:,} acknowledged bars and {rows:,} replied rows are unchanged."
    )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for part in (year, soak, kills):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with TemporaryDirectory() as name:
                part(Path(name))
            print()
