"""Runs backprop beside the engine: at once when it is waited for, else in the background."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from nextbar.clock import Clock
from nextbar.engine.past import BarReader, moves_of
from nextbar.engine.schedule import Training
from nextbar.engine.series import Series
from nextbar_models import TRAINING_BARS, Challenger, Moves, Recipe, train

log = logging.getLogger(__name__)

RETRY_SECONDS = 300
CLUSTER_SECONDS = 600  # a cluster with no workers left never answers
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@dataclass
class _Night:
    """A series' background trainings, by the last bar that they learn from."""

    futures: dict[int, Future[Challenger]] = field(default_factory=dict)
    started_at: float = 0.0
    error: str | None = None


class Trainer:
    """`cluster` runs the background trainings if given; `observe(seconds, ok)` hears of each."""

    def __init__(
        self,
        workers: int = CORES,
        cluster: Executor | None = None,
        clock: Clock = time.time,
        observe: Callable[[float, bool], None] = lambda seconds, ok: None,
    ) -> None:
        # Two pools, so that a new series never queues behind a thousand nightly trainings.
        self._urgent = ThreadPoolExecutor(workers, "training")
        self._background = ThreadPoolExecutor(workers, "nightly", _give_way)
        self._cluster, self._clock, self._observe = cluster, clock, observe
        self._nights: dict[Series, _Night] = {}
        self._lock = threading.Lock()

    def at_once(self, series: Series, past: BarReader, training: Training) -> Future[Challenger]:
        if future := self.finished(series).get(training.through):
            return future
        return self._urgent.submit(self._train, series, past, training, None)

    def in_background(self, series: Series, past: BarReader, training: Training) -> None:
        """Sees to it that the training has succeeded, is under way, or will be retried."""
        night = self._night(series)
        with self._lock:
            future = night.futures.get(training.through)
            rested = abs(self._clock() - night.started_at) >= RETRY_SECONDS
            if future is None or (rested and future.done() and not _succeeded(future)):
                future = self._background.submit(self._train_nightly, series, past, training)
                # A bar that closes as a night starts still takes the night before's model.
                night.futures = dict([*night.futures.items(), (training.through, future)][-2:])
                night.started_at = self._clock()

    def finished(self, series: Series) -> dict[int, Future[Challenger]]:
        """The background trainings that have succeeded, by the last bar that they learned."""
        futures = self._night(series).futures
        return {through: future for through, future in futures.items() if _succeeded(future)}

    def error(self, series: Series) -> str | None:
        """Why the series' last nightly training failed, if it did."""
        return self._night(series).error

    def queued(self) -> int:
        nights = list(self._nights.values())
        return sum(not future.done() for night in nights for future in night.futures.values())

    def forget(self, series: Series) -> None:
        for future in self._nights.pop(series, _Night()).futures.values():
            future.cancel()

    def close(self) -> None:
        for pool in (self._urgent, self._background):
            pool.shutdown(wait=False, cancel_futures=True)

    def _night(self, series: Series) -> _Night:
        return self._nights.get(series) or self._nights.setdefault(series, _Night())

    def _train_nightly(self, series: Series, past: BarReader, training: Training) -> Challenger:
        night = self._night(series)
        try:
            challenger = self._train(series, past, training, self._cluster)
        except Exception as error:
            night.error = f"nightly training failed and will be retried: {error!r}"
            log.error("%s: %s", series.feed, night.error)
            raise
        night.error = None
        return challenger

    def _train(
        self, series: Series, past: BarReader, training: Training, cluster: Executor | None
    ) -> Challenger:
        began, ok = time.perf_counter(), False
        try:
            bars = past.bars(series.feed, end=training.through, last=TRAINING_BARS)
            job = (series.recipe, moves_of(series, bars, past)[0], training.members)
            challenger = _on(cluster, *job) if cluster else train(*job)
            ok = True
            return challenger
        finally:
            self._observe(time.perf_counter() - began, ok)


def _on(cluster: Executor, recipe: Recipe, moves: Moves, members: int) -> Challenger:
    future = cluster.submit(train, recipe, moves, members)
    try:
        return future.result(CLUSTER_SECONDS)
    finally:
        future.cancel()


def _succeeded(future: Future[Challenger]) -> bool:
    return future.done() and not future.cancelled() and future.exception() is None


def _give_way() -> None:
    """Lets requests go before this thread. Only Linux gives each thread its own priority."""
    if sys.platform == "linux":
        os.nice(19)
