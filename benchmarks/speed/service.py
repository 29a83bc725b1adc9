"""A thousand series that close together, and their nightly training."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed import fleet, released
from benchmarks.speed.measure import Line, peak_memory, time_line, timed
from nextbar.live.service import Service
from nextbar.timeframes import DAY
from tests.support.running import opened

# The released version's own benchmark of the same night, made to give its seconds unrounded.
_RELEASED_NIGHT = """
import pathlib, sys
from benchmarks.speed import service
from nextbar.engine.warmup import compile_kernels
compile_kernels()
service.released.run = service.released.checkout = lambda *arguments: 0
service.released.comparison = lambda work, ours, theirs: ours
print(next(service.nightly(pathlib.Path(sys.argv[1]), 1)))
"""


def closing_together(folder: Path, scale: int) -> Iterator[Line]:
    count = 1_000 * scale
    with fleet.running(folder, count) as service:
        seconds = statistics.median(fleet.close_bars(service) for _ in range(7))
        yield time_line(f"{count:,} series that close together, to stored and served", seconds)
        for path in ("/metrics", "/v1/series", "/v1/forecasts"):
            service.http.get(path).raise_for_status()
        memory = f"{peak_memory(service.process.pid) / 1e9:.2f} GB"
        yield Line("The service's peak memory through that, `/metrics` and the lists", memory)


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
    work = f"Nightly training of {count:,} series of 5,000 bars"
    if scale > 1:
        yield time_line(work, both)
    else:
        theirs = released.run(folder, "-c", _RELEASED_NIGHT, released.checkout(folder))
        yield released.comparison(work, both, float(theirs))
        gain = seconds(count // 4, 1) * 4 / both
        yield Line("The same, two cores against one (on a quarter of them)", f"{gain:.2f}x")


def _night(service: Service) -> None:
    service.jobs.train_what_is_due()
    while service.trainer.queued():
        time.sleep(0.1)  # counting more often would take a core's time from the training
