"""Rules that sound bars obey, wherever they come from."""

import numpy as np
from numpy.typing import NDArray

from nextbar.bars import CLOSE, HIGH, LOW, OPEN, VOLUME, Bars, Float64s, Times
from nextbar.clock import iso
from nextbar.errors import NextbarError
from nextbar.timeframes import MINUTE, Timeframe

# Vendors' highs and lows miss the open or close by a few percent when these come from an auction.
MAX_WIDENING = 0.05
# Closes are stale where so many bars of a window look so. Of sound bars, about one in ten does.
STALE_WINDOW, STALE_COUNT = 30, 21
STALE_LEAD = 5  # how many more of the window's ranges hold the next open than the last close
# The log-likelihood ratio of a bar that looks stale, log(0.7 / 0.1), in those of one that does not.
STALE_WEIGHT = 2


class BarError(NextbarError):
    """Bars are refused. `row` is the index of the first one at fault, among those checked."""

    kind = "bad_bars"

    def __init__(self, cause: str, row: int) -> None:
        super().__init__(cause)
        self.row = row


class DuplicateError(BarError):
    """The rows `earlier` and `row` have one time, and differ in `column`."""

    def __init__(self, row: int, earlier: int, column: int) -> None:
        super().__init__("an earlier row has the same time and other values", row)
        self.earlier, self.column = earlier, column


def refuse(wrong: NDArray[np.bool_], cause: str) -> None:
    if wrong.any():
        raise BarError(cause, int(wrong.argmax()))


def priced(values: Float64s) -> NDArray[np.bool_]:
    """The rows whose four prices are finite and positive."""
    prices = values[:, :VOLUME]
    return np.asarray((np.isfinite(prices) & (prices > 0)).all(axis=1))


def outside_range(values: Float64s, tolerance: float = MAX_WIDENING) -> NDArray[np.bool_]:
    """The rows whose high and low miss the open or close by more than that share, or cross."""
    high, low = values[:, HIGH], values[:, LOW]
    top = np.maximum(values[:, OPEN], values[:, CLOSE])
    bottom = np.minimum(values[:, OPEN], values[:, CLOSE])
    return (high < top * (1 - tolerance)) | (low * (1 - tolerance) > bottom) | (high < low)


def range_error(values: Float64s, row: int) -> BarError:
    o, h, low, c = (f"{price:.10g}" for price in values[row, :VOLUME])
    crossed = "the high is below low, so " if values[row, HIGH] < values[row, LOW] else ""
    return BarError(
        f"{crossed}the high {h} and the low {low} do not enclose the open {o} and the close {c}",
        row,
    )


def distinct_rows(time: Times, values: Float64s) -> NDArray[np.intp]:
    """The indices of the rows in order of time, without exact copies. Other duplicates raise."""
    if (time[1:] > time[:-1]).all():
        return np.arange(len(time))
    rows = np.argsort(time, kind="stable")
    again = np.flatnonzero(np.diff(time[rows]) == 0) + 1
    old, new = values[rows[again - 1]], values[rows[again]]
    differs = (old != new) & ~(np.isnan(old) & np.isnan(new))
    if differs.any():
        pair, column = divmod(int(differs.argmax()), values.shape[1])
        raise DuplicateError(int(rows[again[pair]]), int(rows[again[pair] - 1]), column)
    return np.delete(rows, again)


def inside_another(time: Times, timeframe: Timeframe) -> NDArray[np.bool_]:
    """Quotes and runs of finer bars among intraday bars. One short bar, as at an open, is fine."""
    seconds = time % MINUTE
    stray: NDArray[np.bool_] = seconds != np.bincount(seconds[:1000], minlength=1).argmax()
    stray[2:] |= time[2:] - time[:-2] <= timeframe.seconds
    return stray


def closes_at_open(bars: Bars) -> NDArray[np.bool_]:
    """The bars whose close is within a tenth of their range of their open."""
    values = bars.values
    return np.abs(bars.close - values[:, OPEN]) < (values[:, HIGH] - values[:, LOW]) / 10


def check_closes(bars: Bars, timeframe: Timeframe) -> None:
    if runs := stale_runs(bars, timeframe):
        raise stale_error(bars, runs[-1].stop - 1)


def stale_error(bars: Bars, row: int) -> BarError:
    return BarError(
        f"the bars up to {iso(bars.time[row])[:10]} close where they open, and the next opens "
        "elsewhere: each close is really the bar's first price, as in Yahoo's daily FX bars, so "
        "the high and low give away the next return. Build them from intraday bars, or take them "
        "from another vendor",
        row,
    )


def sound_rows(bars: Bars, timeframe: Timeframe) -> NDArray[np.bool_]:
    """The bars that are in no run of stale closes."""
    sound = np.ones(len(bars), np.bool_)
    for run in stale_runs(bars, timeframe):
        sound[run] = False
    return sound


def stale_runs(bars: Bars, timeframe: Timeframe) -> list[slice]:
    """The rows of each run of bars whose close is really their first price, oldest first.

    Such a bar closes where it opened, and the next opens elsewhere within its range, at the true
    close. So its high and low give away the next close-to-close return. A bar whose open is a
    copy of its true close differs: its range holds the close before it, rather than the one after.
    """
    if timeframe.intraday or len(bars) <= STALE_COUNT:
        return []
    opens, high, low, close = (bars.values[:, column] for column in (OPEN, HIGH, LOW, CLOSE))
    body, margin = np.abs(close - opens), (high - low) / 10
    bodiless = closes_at_open(bars)
    if np.count_nonzero(bodiless) < STALE_COUNT:
        return []
    holds_next = (opens[1:] < (high + margin)[:-1]) & (opens[1:] > (low - margin)[:-1])
    holds_last = (close[:-1] < (high + margin)[1:]) & (close[:-1] > (low - margin)[1:])
    stale = bodiless[:-1] & holds_next & (np.abs(opens[1:] - close[:-1]) > body[:-1])
    counts, nexts, lasts = (
        np.convolve(marks, np.ones(STALE_WINDOW))[: len(marks)]
        for marks in (stale, holds_next, holds_last)
    )
    ends = np.flatnonzero(stale & (counts >= STALE_COUNT) & (nexts >= lasts + STALE_LEAD))
    if not len(ends):
        return []
    runs: list[slice] = []
    for found in np.split(ends, np.flatnonzero(np.diff(ends) > STALE_WINDOW) + 1):
        # A run shows only after 21 bars. It began where the evidence, summed backwards, peaks.
        floor = min(runs[-1].stop, found[0]) if runs else 0
        evidence = np.where(bodiless[floor : found[0] + 1], STALE_WEIGHT, -1)
        start = floor + int(evidence[::-1].cumsum()[::-1].argmax())
        stop = int(found[-1]) + 1
        stop += int(np.append(bodiless[stop:], False).argmin())
        if runs and start - floor < STALE_WINDOW:  # too few bars lie between to show as sound
            start = runs.pop().start
        runs.append(slice(int(start), stop))
    return runs
