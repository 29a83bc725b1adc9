"""Plays bars that are already known as if they were closing now."""

import time
from collections.abc import Sequence

import numpy as np

from nextbar.bars import Times
from nextbar.sources.protocol import Reply
from nextbar.timeframes import Timeframe
from nextbar.updates import BarUpdate

# Between closes the clock creeps over this share of a bar, so a busy machine makes no row late.
_CREEP = 0.08


class Playback:
    """A source that gives each bar once the clock has passed its open."""

    poll_seconds = 1.0

    def __init__(self, recordings: Sequence[BarUpdate]) -> None:
        self._recordings = {item.feed[1:]: item for item in recordings}

    def fetch(self, symbol: str, timeframe: Timeframe, start: int | None, now: int) -> Reply:
        recording = self._recordings[symbol, timeframe]
        return Reply(recording.bars.between(start, now), recording.market)


class SkippingClock:
    """Hops from one bar's close to the next, over nights and weekends too, once it is started.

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
        return close + (min(beyond, 10_000) + _CREEP * part) * self._bar_seconds


def closes_from(recordings: Sequence[BarUpdate], start: int) -> Times:
    closes = [item.market.close_times(item.bars.time, item.feed.timeframe) for item in recordings]
    instants = np.unique(np.concatenate(closes))
    return instants[instants >= start]
