"""A table of trading sessions, and where bars fall in it."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from nextbar.bars import Times
from nextbar.markets.zones import to_instants, to_local
from nextbar.timeframes import DAY, WEEK, Timeframe

MONDAY = 4 * DAY  # the first one of 1970


def weekday(readings: Times) -> Times:
    """0 for Monday."""
    return (readings - MONDAY) % WEEK // DAY


def month_and_day(readings: Times) -> Times:
    """As month * 100 + day."""
    dates = (readings // DAY).astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    days: Times = (dates - months).astype(np.int64) + 1
    return (months.astype(np.int64) % 12 + 1) * 100 + days


@dataclass(frozen=True, slots=True, eq=False)
class Sessions:
    """Sessions in ascending order, reaching well past any time that is asked about.

    A session has a `day` (its daily bar's label), an `open`, a `close`, and an `anchor` from which
    its intraday bars are counted. `starts` and `ends` bound the spells of unbroken trading: one a
    session, or two around a lunch break. With `clock_aligned`, a bar labelled with one of the
    `starts` lasts only until the next multiple of its length on the local clock.
    """

    zone: str
    day: Times
    anchor: Times
    open: Times
    close: Times
    starts: Times
    ends: Times
    clock_aligned: bool = field(default=False, kw_only=True)

    def only(self, kept: NDArray[np.bool_]) -> "Sessions":
        """The sessions that the mask keeps."""
        spells = kept[self.close.searchsorted(self.ends)]
        return replace(
            self,
            day=self.day[kept],
            anchor=self.anchor[kept],
            open=self.open[kept],
            close=self.close[kept],
            starts=self.starts[spells],
            ends=self.ends[spells],
        )

    def shows_clock_grid(self, labels: Times, timeframe: Timeframe) -> bool | None:
        """Whether most opens that lie off the clock's grid begin a short bar. None if none tells.

        The alternatives are a full bar from the open, and a bar labelled before the open.
        """
        firsts, seconds = labels[:-1], labels[1:]
        starts, full = self.starts[self.starts.searchsorted(firsts)], firsts + timeframe.seconds
        opening, short = starts == firsts, self._next_on_clock(firsts, timeframe)
        votes = np.count_nonzero(opening & (seconds == short))
        votes -= np.count_nonzero((starts < full) & (seconds == full))
        return bool(votes > 0) if votes else None

    def trades_at(self, instants: Times) -> NDArray[np.bool_]:
        return self.starts[self.ends.searchsorted(instants, "right")] <= instants

    def bounds(self, labels: Times, timeframe: Timeframe) -> tuple[Times, Times]:
        """Each bar's first and last instant of trading; its full extent if it holds none."""
        limits = self._limits(labels, timeframe)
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
        limits = self._limits(labels, timeframe)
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
        if self.clock_aligned:
            start = self.starts[self.ends.searchsorted(instants, "right")]
            return np.maximum(start, self._next_on_clock(trading, timeframe) - length)
        from_open = (like - self.anchor[self._begun_by(like + length)]) % length == 0
        anchors = np.where(from_open, self.anchor[self._begun_by(trading + 1)], like)
        labels: Times = trading - (trading - anchors) % length
        return labels

    def enclosing(self, labels: Times, fine: Timeframe, coarse: Timeframe) -> Times:
        """The label of the coarse bar that each fine bar is part of."""
        if fine.intraday:
            session = self._begun_by(self._limits(labels, fine))
            if coarse.intraday:
                # Moved onto the fine grid, so that no fine bar straddles two coarse ones.
                grid = self._limits(labels, fine) - fine.seconds
                anchors = self.anchor[session] - (self.anchor[session] - grid) % fine.seconds
                return grid - (grid - anchors) % coarse.seconds
            dates = to_local(labels, self.zone) // DAY * DAY
            labels = np.where(
                labels < self.close[session],
                self.day[session],
                np.maximum(dates, self.day[session]),
            )
        return labels - (labels - MONDAY) % WEEK if coarse is Timeframe.W1 else labels

    def _limits(self, labels: Times, timeframe: Timeframe) -> Times:
        """Where each bar would end if trading never paused."""
        limits = labels + timeframe.seconds
        if not (self.clock_aligned and timeframe.intraday):
            return limits
        opening = self.starts[self.starts.searchsorted(labels)] == labels
        return np.where(opening, self._next_on_clock(labels, timeframe), limits)

    def _next_on_clock(self, instants: Times, timeframe: Timeframe) -> Times:
        return instants + timeframe.seconds - to_local(instants, self.zone) % timeframe.seconds

    def _begun_by(self, instants: Times) -> NDArray[np.intp]:
        return self.open.searchsorted(instants) - 1
