"""A table of trading sessions, and where bars fall in it."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from nextbar.bars import Times
from nextbar.markets.zones import to_instants, to_local
from nextbar.timeframes import DAY, MINUTE, WEEK, Timeframe

MONDAY = 4 * DAY  # the first one of 1970
SHORTEST_PAUSE = 45 * MINUTE
FIT = 0.75  # the share of pauses that must agree

Move = tuple[int, int]  # a local second of the day, and by how many seconds it is moved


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
    `starts` lasts only until the next multiple of its length on the local clock. With
    `runs_on`, trading that is seen on a holiday or after an early close is expected to go on.
    """

    zone: str
    day: Times
    anchor: Times
    open: Times
    close: Times
    starts: Times
    ends: Times
    clock_aligned: bool = field(default=False, kw_only=True)
    runs_on: bool = field(default=True, kw_only=True)

    def with_hours(self, opens: Times, closes: Times) -> "Sessions":
        """With these opens and closes, but for any that would pass a lunch or another session."""
        first, last = self.starts.searchsorted(self.open), self.ends.searchsorted(self.close)
        starts, ends = self.starts.copy(), self.ends.copy()
        fits = (opens < ends[first]) & (opens >= np.append(opens[0], self.close[:-1]))
        starts[first[fits]] = opens[fits]
        fits = (closes > starts[last]) & (closes <= np.append(starts[first][1:], closes[-1]))
        ends[last[fits]] = closes[fits]
        return replace(self, open=starts[first], close=ends[last], starts=starts, ends=ends)

    def moved(self, opens: Move, closes: Move) -> "Sessions":
        """With the opens and closes at those times of day moved. A half day keeps its close."""
        return self.with_hours(
            *(
                edges + shift * (to_local(edges, self.zone) % DAY == usual)
                for edges, (usual, shift) in ((self.open, opens), (self.close, closes))
            )
        )

    def move_shown(self, edges: Times, labels: Times, length: int, *, closing: bool) -> Move | None:
        """How the `edges` must move to fall in these first or last bars. None if they disagree."""
        own = labels + length * closing
        nearest = edges[((edges[1:] + edges[:-1]) // 2).searchsorted(own)]
        inside = (nearest - closing - labels) // length == 0
        moves = np.column_stack([to_local(nearest, self.zone) % DAY, own - nearest])
        seen, counts = np.unique(moves * ~inside[:, None], axis=0, return_counts=True)
        usual, shift = seen[counts.argmax()].tolist()
        return (usual, shift) if counts.max() >= max(3, FIT * len(labels)) else None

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
            expected = np.maximum(limits, self.closing_after(limits, labels, timeframe))
            if not self.runs_on or not np.count_nonzero(expected > limits):
                return expected
            outside = self.starts[self.ends.searchsorted(labels, "right")] >= limits
            usual = self.trades_at(labels - WEEK) & self.trades_at(limits - WEEK)
            return np.where(outside & usual, limits, expected)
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
