"""Gets the compiled numerics ready, and says so when that takes a while."""

import logging
import subprocess
import sys
import threading
from functools import cache

from numba.core import event

from nextbar.bars import Feed
from nextbar.engine import PendingBars, Schedule, Series, State, advance, parallel_training
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.sources.simulated import simulated_bars
from nextbar.system.pool import CORES
from nextbar.timeframes import Timeframe
from nextbar_models import FIRST_TRAINING, ModelConfig

log = logging.getLogger(__name__)

_COMPILING = threading.Lock()


class _CompilationListener(event.Listener):
    def on_start(self, _: event.Event) -> None:
        _announce()

    def on_end(self, _: event.Event) -> None:
        pass


@cache
def announce_compilation() -> None:
    event.register("numba:compile", _CompilationListener())  # type: ignore[no-untyped-call]


@cache
def _announce() -> None:
    log.info("compiling the numerics for this processor; it takes up to half a minute, once")


class _SecondCompiler(event.Listener):
    """Once anything has to be compiled, has another process compile the learners meanwhile."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None

    def on_start(self, _: event.Event) -> None:
        if self.process is None and CORES > 1:
            command = [sys.executable, "-P", "-m", "nextbar_models.precompile"]
            # If it fails, each kernel is compiled here when it is needed, and any error shows then.
            self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)

    def on_end(self, _: event.Event) -> None:
        pass


def compile_kernels() -> None:
    """Fills an empty cache on two cores. With a full one, it only loads what any forecast needs."""
    with _COMPILING:
        _compile_kernels()


@cache
def _compile_kernels() -> None:
    announce_compilation()
    second = _SecondCompiler()
    try:
        with event.install_listener("numba:compile", second):
            _replay(2)  # too few bars to train on
        if second.process:
            second.process.wait()
    finally:
        if second.process:
            second.process.kill()


def warm_up() -> None:
    """Replays a short simulated series, so that no real bar has to wait for a kernel."""
    compile_kernels()
    _replay(FIRST_TRAINING + 1)


def _replay(count: int) -> None:
    feed = Feed("simulated", "warm-up", Timeframe.H1)
    series = Series(feed, (), ModelConfig(feed.timeframe.seconds), Schedule())
    bars = simulated_bars(count)
    reader = PendingBars([BarUpdate(feed, Market(), bars)])
    with parallel_training(1) as start_training:
        advance(State.new(series, 0), bars, reader, start_training)
