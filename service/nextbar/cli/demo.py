"""`nextbar demo`: runs the service on a fast clock, over files or simulated bars."""

import logging
import signal
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from nextbar.bars import Bars, Feed, Times
from nextbar.cli.serve import on_hang_up, serving
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.research.history import fields_of, load_history
from nextbar.settings import DEFAULT_COST_BPS, Instrument, SeriesSettings, Settings, checked, load
from nextbar.sources.protocol import Reply
from nextbar.sources.simulated import simulated_bars
from nextbar.system.logs import start_logging
from nextbar.timeframes import HOUR, WEEK, Timeframe
from nextbar_models import FIRST_FORECAST

log = logging.getLogger(__name__)

PLAYED_BARS = 2_000  # of a file; the bars before them are its history
_HISTORY_BARS = 6_000
_SIMULATED_SECONDS = 26 * WEEK
_TICK_SECONDS = 0.05
_BAR_SECONDS = 2
# The clock advances by this share of a bar between closes, so a busy machine makes no row late.
_DRIFT = 0.08

# Symbol, timeframe, volatility, autocorrelation, clustering. Only the first has an edge.
_SIMULATED = (
    ("SIM-TREND", Timeframe.M5, 0.002, 0.3, 0.3),
    ("SIM-WALK", Timeframe.M5, 0.001, 0.0, 0.4),
    ("SIM-STORM", Timeframe.M15, 0.003, 0.0, 0.7),
    ("SIM-CALM", Timeframe.H1, 0.002, 0.0, 0.0),
)


def run_demo(
    files: list[Path],
    timeframe: Timeframe | None,
    reading: dict[str, Any],
    speed: float | None,
    flags: dict[str, Any],
) -> None:
    on_hang_up(lambda: signal.raise_signal(signal.SIGTERM))  # the terminal has closed
    given = load(**flags)
    start_logging(given.log_format)
    if files:
        named_files = [checked(Instrument, fields_of(f"file:{f}") | reading) for f in files]
        loaded = [
            load_history(item, [timeframe] if timeframe else [], given) for item in named_files
        ]
        recordings, start = recorded(loaded)
    else:
        log.info("this market is simulated: no price in it is real")
        recordings, start = simulated(time.time())
    bar_seconds = min(item.feed.timeframe.seconds for item in recordings)
    speed = speed or bar_seconds / _BAR_SECONDS
    clock = SkippingClock(closes_from(recordings, start), bar_seconds, speed)
    source = recordings[0].feed.source
    with TemporaryDirectory(prefix="nextbar-demo-") as folder:
        # Only the address and the token carry over: the demo never touches a real store.
        fields = {name: vars(given)[name] for name in ("host", "port", "token", "token_file")}
        fields |= {"data_dir": folder, "series": series_for(recordings)}
        settings = checked(Settings, fields | {"sources": {source: ""}})
        with serving(settings, clock, {source: Playback(recordings)}, _TICK_SECONDS) as service:
            service.collector.poll()
            service.collector.wait()
            service.jobs.wait()
            clock.start()


def simulated(now: float) -> tuple[list[BarUpdate], int]:
    start = int(now) // HOUR * HOUR
    recordings = []
    for seed, (symbol, timeframe, volatility, autocorrelation, clustering) in enumerate(_SIMULATED):
        bars = simulated_bars(
            _HISTORY_BARS + _SIMULATED_SECONDS // timeframe.seconds,
            timeframe,
            seed=seed,
            start=start - _HISTORY_BARS * timeframe.seconds,
            volatility=volatility,
            autocorrelation=autocorrelation,
            clustering=clustering,
        )
        recordings.append(
            BarUpdate(Feed("simulated", symbol, timeframe), Market("UTC", "24/7"), bars)
        )
    return recordings, start


def recorded(files: Sequence[BarUpdate]) -> tuple[list[BarUpdate], int]:
    """Plays from late in the first file. One from other years is moved there by whole weeks."""
    start = _history_end(files[0])
    recordings = []
    for item in files:
        bars, own_start = item.bars, _history_end(item)
        if (
            not bars.time[min(FIRST_FORECAST, len(bars)) - 1] <= start < bars.time[-1]
            and own_start != start
        ):
            weeks = (start - own_start) // WEEK
            log.info("%s is played %+d weeks from its own dates", item.feed.symbol, weeks)
            bars = Bars(bars.time + weeks * WEEK, bars.values)
        recordings.append(replace(item, feed=item.feed._replace(source="recorded"), bars=bars))
    return recordings, start


def series_for(recordings: Sequence[BarUpdate]) -> list[SeriesSettings]:
    cost_bps = {"simulated": 2.0, "recorded": DEFAULT_COST_BPS}
    return [
        SeriesSettings(
            symbol=symbol, source=source, timeframes=(timeframe,), cost_bps=cost_bps[source]
        )
        for source, symbol, timeframe in (item.feed for item in recordings)
    ]


def _history_end(item: BarUpdate) -> int:
    """The close of the last bar that counts as history."""
    count = len(item.bars)
    history = min(count, max(FIRST_FORECAST, count - PLAYED_BARS))
    return int(
        item.market.close_times(item.bars.time[history - 1 : history], item.feed.timeframe)[0]
    )


class Playback:
    """A source that gives each bar once the clock has passed its open."""

    poll_seconds = 1.0

    def __init__(self, recordings: Sequence[BarUpdate]) -> None:
        self._recordings = {item.feed[1:]: item for item in recordings}

    def fetch(self, symbol: str, timeframe: Timeframe, start: int | None, now: int) -> Reply:
        recording = self._recordings[symbol, timeframe]
        return Reply(recording.bars.between(start, now), recording.market)


class SkippingClock:
    """A clock that, once started, jumps from each close to the next, over nights and weekends.

    After the last close it runs on at the same pace, and the forecasts expire.
    """

    def __init__(self, closes: Times, bar_seconds: int, speed: float) -> None:
        self._closes, self._bar_seconds = closes, bar_seconds
        self._hops_a_second = speed / bar_seconds
        self._began: float | None = None

    def start(self) -> None:
        self._began = time.monotonic()

    def __call__(self) -> float:
        elapsed = 0.0 if self._began is None else time.monotonic() - self._began
        hops, part = divmod(elapsed * self._hops_a_second, 1)
        beyond = max(0, hops - len(self._closes) + 1)
        close = float(self._closes[int(hops - beyond)])
        return close + (min(beyond, 10_000) + _DRIFT * part) * self._bar_seconds


def closes_from(recordings: Sequence[BarUpdate], start: int) -> Times:
    closes = [item.market.close_times(item.bars.time, item.feed.timeframe) for item in recordings]
    instants = np.unique(np.concatenate(closes))
    return instants[instants >= start]
