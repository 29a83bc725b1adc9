"""Long runs on simulated markets: `python -m benchmarks.endurance [year] [kills] [soak]`.

Each raises if a forecast is missing, doubled, changed or wrongly timed.
"""

import gc
import logging
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from nextbar.timeframes import DAY, HOUR
from tests.support.clock import at
from tests.support.forking import forking
from tests.support.killing import kill_at_work, kill_migrating
from tests.support.long_run import MARKETS, checked_rows, long_run, run_until
from tests.support.unreliable import unreliable_run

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
    process, samples = psutil.Process(), []
    with unreliable_run(folder, {"1d": 94, "4h": 4, "1h": 2}, START, 365) as run:
        print("| Day | Memory, MB | Threads | Open files |\n" + "|---" * 4 + "|")
        for day in (30, 60, 120, 180, 240, 300, 365):
            run.run_to(day, correct_every=4)
            gc.collect()
            samples.append(
                (process.memory_info().rss // 10**6, process.num_threads(), process.num_fds())
            )
            print("| {} | {} | {} | {} |".format(day, *samples[-1]), flush=True)
        origins = run.check()  # only now, since it reads all rows into memory
        stats = run.service.collector.stats()["unreliable"]
    print(f"\nEach of {origins.total():,} rows is there once, as issued: {dict(origins)}.")
    print(f"{sum(stats.errors.values()):,} of {stats.fetches:,} fetches failed.")
    print(f"Corrections: {dict(run.corrections)}.")
    (memory, threads, files), last = samples[1], samples[-1]
    assert last[0] <= 1.05 * memory, "memory has grown"
    assert last[1] <= threads + 4, "threads have piled up"  # pools start theirs as needed
    assert last[2] <= files, "open files have piled up"


def kills(folder: Path) -> None:
    at_work, migrating = Counter[str](), Counter[str]()
    with ProcessPoolExecutor(3, get_context("spawn")) as pool:
        for counts in pool.map(partial(_hundred_kills, folder), range(10)):
            at_work, migrating = at_work + counts[0], migrating + counts[1]
            print(f"At work: {dict(at_work)}\nMigrating: {dict(migrating)}", flush=True)
    print("Nothing that was acknowledged or published is lost, doubled or changed.")


def _hundred_kills(folder: Path, batch: int) -> tuple[Counter[str], Counter[str]]:
    at_work, migrating = Counter[str](), Counter[str]()
    with forking() as killed:
        for seed in range(5 * batch, 5 * batch + 5):
            with TemporaryDirectory(dir=folder) as name:
                aims = ["push", "rebuild", "PUT", "DELETE"] * 4
                at_work += kill_at_work(killed, Path(name), aims, seed)
            with TemporaryDirectory(dir=folder) as name:
                aims = ["backup copy", "new tables"] * 2
                migrating += kill_migrating(killed, Path(name), aims, seed)
    return at_work, migrating


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for part in (year, kills, soak):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with TemporaryDirectory() as name:
                part(Path(name))
            print()
