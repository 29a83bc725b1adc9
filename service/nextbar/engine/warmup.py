"""Gets the compiled numerics ready, and says so when that takes a while."""

import logging
from functools import cache

from numba.core import event

from nextbar.bars import Feed
from nextbar.engine import PendingBars, Schedule, Series, State, advance, parallel_training
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import Timeframe
from nextbar_models import FIRST_FORECAST, ModelConfig

log = logging.getLogger(__name__)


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


def warm_up() -> None:
    """Replays a short simulated series, so that no real bar has to wait for a kernel."""
    announce_compilation()
    feed = Feed("simulated", "warm-up", Timeframe.H1)
    series = Series(feed, (), ModelConfig(feed.timeframe.seconds), Schedule())
    bars = simulated_bars(FIRST_FORECAST + 1)
    reader = PendingBars([BarUpdate(feed, Market(), bars)])
    with parallel_training(1) as start_training:
        advance(State.new(series, 0), bars, reader, start_training)
