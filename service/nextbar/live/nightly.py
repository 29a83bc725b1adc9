"""Runs the nightly backprop trainings in the background, and keeps their results until due."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any, ParamSpec, TypeVar

from nextbar.bars import Feed
from nextbar.clock import Clock
from nextbar.engine import BarReader, Series, State, Training
from nextbar.engine.retraining import nightly_training, train_on
from nextbar.errors import NextbarError
from nextbar.system.pool import Pool
from nextbar_models import Challenger

log = logging.getLogger(__name__)

RETRY_SECONDS = 300
LONG_SECONDS = 30  # a training that takes longer no longer counts as one of the workers


@dataclass
class _Trainings:
    """Those of one series."""

    futures: dict[Training, Future[Challenger | None]] = field(default_factory=dict)
    started_at: float = 0.0
    error: str | None = None
    asked: tuple[object, ...] = ()  # what `due` was worked out from
    due: Training | None = None


class NightlyTrainer:
    """Trains in a pool of threads, or on a `cluster`. `observe(seconds, ok)` counts each run."""

    def __init__(
        self,
        workers: int,
        cluster: Executor | None,
        clock: Clock,
        observe: Callable[[float, bool], None],
    ) -> None:
        self.pool = Pool("nightly", workers, LONG_SECONDS)
        self._cluster, self._clock, self._observe = cluster, clock, observe
        self._trainings: dict[Feed, _Trainings] = {}
        self._lock = threading.Lock()

    def due(self, state: State, reader: BarReader, night: int) -> Training | None:
        """What the night has to train, if anything."""
        cursor, series = state.cursor, state.series
        own = self._of(series.feed)
        if night <= cursor.night:
            return None
        # Looking up the night's last bar costs a query, and only these can change the answer.
        question = night, cursor.night, min(cursor.bar_time or 0, series.schedule.cutoff(night))
        if question != own.asked:
            own.due = nightly_training(series, cursor.trained_through, state.view(reader), night)
            own.asked = question
        return own.due

    def start(self, series: Series, reader: BarReader, training: Training) -> None:
        """Sees to it that the training has succeeded, is under way, or will be retried."""
        own = self._of(series.feed)
        with self._lock:
            future = own.futures.get(training)
            rested = abs(self._clock() - own.started_at) >= RETRY_SECONDS
            if future is None or (rested and future.done() and future.result() is None):
                future = Future()
                self.pool.submit(partial(self._run, future, series, reader, training))
                # A bar that closes as a night starts still takes the night before's model.
                own.futures = dict([*own.futures.items(), (training, future)][-2:])
                own.started_at = self._clock()

    def train(
        self, series: Series, reader: BarReader, training: Training, cluster: Executor | None = None
    ) -> Challenger | None:
        """Trains on this thread. A failure is reported, and gives None."""
        own, began, challenger = self._of(series.feed), time.perf_counter(), None
        try:
            challenger, own.error = train_on(series, reader, training, cluster), None
        except Exception as error:
            own.error = f"nightly training failed and will be retried: {error!r}"
            log.error("%s: %s", series.feed, own.error)
        self._observe(time.perf_counter() - began, challenger is not None)
        return challenger

    def finished(self, feed: Feed) -> dict[Training, Challenger]:
        futures = self._of(feed).futures.items()
        return {key: found for key, item in futures if item.done() and (found := item.result())}

    def error(self, feed: Feed) -> str | None:
        """Why the series' last training failed, if it did."""
        return self._of(feed).error

    def queued(self) -> int:
        trainings = list(self._trainings.values())
        return sum(not future.done() for own in trainings for future in own.futures.values())

    def forget(self, feed: Feed) -> None:
        with self._lock:
            own = self._of(feed)
            futures, own.futures, own.asked = own.futures, {}, ()
        for future in futures.values():
            future.cancel()

    def _of(self, feed: Feed) -> _Trainings:
        return self._trainings.get(feed) or self._trainings.setdefault(feed, _Trainings())

    def _run(
        self,
        future: Future[Challenger | None],
        series: Series,
        reader: BarReader,
        training: Training,
    ) -> None:
        if sys.platform == "linux":  # only there has each thread a priority of its own
            os.nice(19)
        if future.set_running_or_notify_cancel():
            future.set_result(self.train(series, reader, training, self._cluster))


P = ParamSpec("P")
T = TypeVar("T")

CONNECT_SECONDS = 10


class Cluster(Executor):
    """A Dask cluster as an executor. It connects when needed, so it may be down at the start."""

    def __init__(self, address: str) -> None:
        if find_spec("distributed") is None:
            raise NextbarError("dask_address needs the extra: install nextbar[dask]")
        self._address = address
        self._client: Any = None
        self._lock = threading.Lock()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        import distributed

        with self._lock:
            if self._client is None or self._client.status != "running":
                self.shutdown()
                self._client = distributed.Client(  # type: ignore[no-untyped-call]
                    self._address, timeout=CONNECT_SECONDS, set_as_default=False
                )
            future: Future[T] = self._client.get_executor(pure=False).submit(fn, *args, **kwargs)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if self._client is not None:
            self._client.close()
            self._client = None
