"""Which backprop trainings fall due in a run of bars, and whether their models take over."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from nextbar.bars import Bars, Times
from nextbar.clock import iso
from nextbar.engine.inputs import log_returns_of
from nextbar.engine.reader import BarReader, market_in
from nextbar.engine.schedule import Training, nightly_members
from nextbar.engine.series import Series
from nextbar.engine.state import Cursor, State
from nextbar.store.records import Promotion
from nextbar.system.pool import CORES
from nextbar_models import (
    MEMBERS,
    TRAINING_BARS,
    Challenger,
    Examples,
    examples,
    train,
    train_on_examples,
)

CLUSTER_SECONDS = 600  # a cluster with no workers left never answers


class Started(NamedTuple):
    """A training that is under way or done."""

    training: Training
    challenger: Callable[[], Challenger | None]
    """Waits for the result. None means that it failed, and the last model serves on."""


StartTraining = Callable[[Series, BarReader, Training], Started | None]
"""Starts a training. It may give an earlier one instead, or None; the night is then still owed."""


class ModelChange(NamedTuple):
    """The bar at which a new model is due to be judged, as a row of the batch."""

    row: int
    started: Started | None
    night: int | None
    """The night that has had its turn once the model is judged."""


def train_on(
    series: Series, reader: BarReader, training: Training, cluster: Executor | None = None
) -> Challenger:
    bars = reader.bars(series.feed, end=training.through, last=TRAINING_BARS)
    job = (series.config, log_returns_of(series, bars, reader)[0], training.members)
    if cluster is None:
        return train(*job)
    future = cluster.submit(train, *job)
    try:
        return future.result(CLUSTER_SECONDS)
    finally:
        future.cancel()


class SharedExamples:
    """`train_on` for bars that are all known and never change, as in a replay.

    Until a history outgrows TRAINING_BARS every training starts at its first bar. An example
    depends only on the bars up to its outcome, so the examples are worked out once for them all.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: tuple[Series, BarReader, Examples] | None = None

    def __call__(self, series: Series, reader: BarReader, training: Training) -> Challenger:
        earliest = self._earliest(series, reader)
        if training.through > earliest.time[-1]:
            return train_on(series, reader, training)
        known = earliest.through(training.through)
        return train_on_examples(series.config, known, training.members)

    def _earliest(self, series: Series, reader: BarReader) -> Examples:
        with self._lock:
            if self._kept is None or self._kept[:2] != (series, reader):  # as when hours are found
                bars = reader.bars(series.feed)[:TRAINING_BARS]
                log_returns = log_returns_of(series, bars, reader)[0]
                self._kept = series, reader, examples(series.config, log_returns)
            return self._kept[2]


@contextmanager
def parallel_training(
    workers: int = CORES, run: Callable[[Series, BarReader, Training], Challenger] = train_on
) -> Iterator[StartTraining]:
    """Runs trainings side by side, as a replay does. One that fails raises."""
    pool = ThreadPoolExecutor(workers, "training")
    try:
        yield lambda series, reader, training: Started(
            training, pool.submit(run, series, reader, training).result
        )
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def nightly_training(
    series: Series, trained_through: int | None, reader: BarReader, night: int
) -> Training | None:
    """What a night has to train, if any bars have closed since the last training."""
    if trained_through is None:
        return None
    feed, cutoff = series.feed, series.schedule.cutoff(night)
    times = reader.bars(feed, end=cutoff, last=3).time
    closed = times[market_in(reader, feed).close_times(times, feed.timeframe) <= cutoff]
    if not len(closed) or closed[-1] <= trained_through:
        return None
    return Training(int(closed[-1]), nightly_members(feed.timeframe), nightly=True)


def model_changes(
    state: State, bars: Bars, closes: Times, reader: BarReader, start: StartTraining
) -> list[ModelChange]:
    """Starts all the trainings that fall due in these bars, so that they can run side by side."""
    series, cursor = state.series, state.cursor
    counted = set(series.schedule.counted(cursor.bars, closes, cursor.live_from))
    nights = dict(series.schedule.nights(cursor.night, closes))
    found, through = [], cursor.trained_through
    for row in sorted(counted | nights.keys()):
        if row in counted:  # it learns from all that a night at this bar would, and more
            due: Training | None = Training(int(bars.time[row]), MEMBERS)
        else:
            due = nightly_training(series, through, reader, nights[row])
        started = start(series, reader, due) if due else None
        given = started.training if started else None
        found.append(ModelChange(row, started, nights.get(row) if given == due else None))
        through = given.through if given else through
    return found


def apply_change(state: State, change: ModelChange, bar_time: int) -> Promotion | None:
    """Judges the change's model, if it has one, and changes `state` to match."""
    cursor, started = state.cursor, change.started
    challenger = started.challenger() if started else None
    if started and challenger is None:
        cursor.trained_through = cursor.trained_through or 0  # so that a night tries again
        return None
    if change.night is not None:
        cursor.night = change.night
    if started is None or challenger is None:
        return None
    return _judged(state, cursor, started.training, challenger, bar_time)


def _judged(
    state: State, cursor: Cursor, training: Training, challenger: Challenger, bar_time: int
) -> Promotion:
    decision = state.forecaster.judge(challenger)
    model = "mlp-" + iso(training.through).replace("-", "").replace(":", "")
    cursor.trained_through = training.through
    if decision.promoted:
        fresh = challenger.ensemble
        state.ensemble = state.ensemble.renewed(fresh) if state.ensemble else fresh
        cursor.model = model
    return Promotion(bar_time=bar_time, model=model, members=training.members, **vars(decision))
