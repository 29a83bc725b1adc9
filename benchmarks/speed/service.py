"""A thousand series in one process."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed import fleet
from benchmarks.speed.measure import Line, time_line, timed
from nextbar.ingest.update import BarUpdate
from nextbar.live.service import Service
from nextbar.markets import Market
from nextbar.timeframes import DAY
from tests.support.running import opened


def closing_together(folder: Path, scale: int) -> Iterator[Line]:
    count, clock, rows = 1_000 * scale, fleet.clock(), iter(range(fleet.HISTORY, 10**6))
    copy = shutil.copytree(fleet.prepared_store(folder, count), folder / "closing")
    feeds = fleet.feeds(count)

    def close() -> None:
        row = next(rows)
        bars = [fleet.market(number)[row : row + 1] for number in range(fleet.MARKETS)]
        clock.now += fleet.TIMEFRAME.seconds
        service.pipeline.write(
            [BarUpdate(feed, Market(), bars[n % len(bars)]) for n, feed in enumerate(feeds)]
        )
        assert service.cache.get(feeds[-1]).forecast.bar_time == bars[0].time[0]

    with opened(fleet.settings(copy, count), clock) as service:
        seconds = timed(close, 7)
    shutil.rmtree(copy)
    yield time_line(f"{count:,} series that close together, to stored and served", seconds)


def nightly(folder: Path, scale: int) -> Iterator[Line]:
    def seconds(count: int, workers: int) -> float:
        clock = fleet.clock()
        clock.now += DAY
        with opened(fleet.settings(data_dir, count, workers=workers), clock) as service:
            taken = timed(lambda: _night(service))
            done = service.metrics.registry.get_sample_value(
                "nextbar_trainings_total", {"outcome": "ok"}
            )
            assert done == count
            return taken

    count = 1_000 * scale
    data_dir = fleet.prepared_store(folder, count)
    both = seconds(count, 2)
    yield time_line(f"Nightly training of {count:,} series of 5,000 bars", both)
    if scale == 1:
        gain = seconds(count // 4, 1) * 4 / both
        yield Line("The same, two cores against one (on a quarter of them)", f"{gain:.2f}x")


def _night(service: Service) -> None:
    service.jobs.train_what_is_due()
    while service.trainer.queued():
        time.sleep(0.1)  # counting more often would take a core's time from the training
