"""A table of trading sessions, and where bars fall in it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nextbar.bars import Times
from nextbar.markets.zones import to_instants, to_local
from nextbar.timeframes import DAY, WEEK, Timeframe

MONDAY = 4 * DAY  # the first one of 1970


@dataclass(frozen=True, slots=True, eq=False)
class Sessions:
    """Sessions in ascending order, reaching well past any time that is asked about.

    A session has a `day` (its daily bar's label), an `open`, a `close`, and an `anchor` from which
    its intraday bars are counted. `starts` and `ends` bound the spells of unbroken trading: one a
    session, or two around a lunch break.
    """

    zone: str
    day: Times
    anchor: Times
    open: Times
    close: Times
    starts: Times
    ends: Times

    def trades_at(self, instants: Times) -> NDArray[np.bool_]:
        return self.starts[self.ends.searchsorted(instants, "right")] <= instants

    def bounds(self, labels: Times, timeframe: Timeframe) -> tuple[Times, Times]:
        """Each bar's first and last instant of trading; its full extent if it holds none."""
        limits = labels + timeframe.seconds
        if timeframe.intraday:
            opens = np.maximum(labels, self.starts[self.ends.searchsorted(labels, "right")])
            closes = np.minimum(limits, self.ends[self.starts.searchsorted(limits) - 1])
        else:
            opens = self.open[self.day.searchsorted(labels)]
            closes = self.close[self.day.searchsorted(limits) - 1]
        outside = opens >= closes
        if not np.count_nonzero(outside):
            return opens, closes
        if not timeframe.intraday:
            labels, limits = to_instants(labels, self.zone), to_instants(limits, self.zone)
        return np.where(outside, labels, opens), np.where(outside, limits, closes)

    def following(self, labels: Times, timeframe: Timeframe) -> Times:
        """The label of the bar expected after each."""
        limits = labels + timeframe.seconds
        if timeframe.intraday:
            return np.maximum(limits, self.closing_after(limits, labels, timeframe))
        days = self.day[self.day.searchsorted(limits)]
        return days - (days - labels) % timeframe.seconds

    def closing_after(self, instants: Times, like: Times, timeframe: Timeframe) -> Times:
        """The label of the first bar to close after each instant, on the grid of the bars `like`.

        Some vendors count bars from each session's open and others from the full hour.
        """
        length = timeframe.seconds
        if not timeframe.intraday:
            days = self.day[self.close.searchsorted(instants, "right")]
            return days - (days - like) % length
        trading = np.maximum(instants, self.starts[self.ends.searchsorted(instants, "right")])
        from_open = (like - self.anchor[self._begun_by(like + length)]) % length == 0
        anchors = np.where(from_open, self.anchor[self._begun_by(trading + 1)], like)
        labels: Times = trading - (trading - anchors) % length
        return labels

    def enclosing(self, labels: Times, fine: Timeframe, coarse: Timeframe) -> Times:
        """The label of the coarse bar that each fine bar is part of."""
        if fine.intraday:
            session = self._begun_by(labels + fine.seconds)
            if coarse.intraday:
                # Moved onto the fine grid, so that no fine bar straddles two coarse ones.
                anchors = self.anchor[session] - (self.anchor[session] - labels) % fine.seconds
                return labels - (labels - anchors) % coarse.seconds
            dates = to_local(labels, self.zone) // DAY * DAY
            labels = np.where(
                labels < self.close[session],
                self.day[session],
                np.maximum(dates, self.day[session]),
            )
        return labels - (labels - MONDAY) % WEEK if coarse is Timeframe.W1 else labels

    def _begun_by(self, instants: Times) -> NDArray[np.intp]:
        return self.open.searchsorted(instants) - 1
