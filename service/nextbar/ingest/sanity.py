"""Rules that sound bars obey, wherever they come from."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextbar.bars import CLOSE, HIGH, LOW, OPEN, VOLUME, Bars, Float64s
from nextbar.clock import iso
from nextbar.errors import NextbarError
from nextbar.markets import Market
from nextbar.timeframes import Timeframe

# Vendors' highs and lows miss the open or close by a few percent when these come from an auction.
MAX_WIDENING = 0.05
# A three-for-two split, the smallest of the usual ones, is a little more than this.
JUMP = np.log(1.4)
JUMPS_LISTED = 10
# Closes are stale where so many bars of a window look so. Of sound bars, about one in ten does.
STALE_WINDOW, STALE_COUNT = 30, 21
STALE_LEAD = 5  # how many more of the window's ranges hold the next open than the last close
# The log-likelihood ratio of a bar that looks stale, log(0.7 / 0.1), in those of one that does not.
STALE_WEIGHT = 2
STRAY_BARS = 4  # so many bars that look sound do not end a run of stale closes
# Of real bars with a body, at most a third open near the middle of the one before.
AVERAGED_WINDOW, AVERAGED_COUNT = 40, 34


class BarError(NextbarError):
    """Bars are refused. `row` is the index of the first one at fault, among those checked."""

    kind = "bad_bars"

    def __init__(self, cause: str, row: int) -> None:
        super().__init__(cause)
        self.row = row


class Context(NamedTuple):
    """What bars are judged by. Without a `timeframe`, the rules that need one are skipped."""

    timeframe: Timeframe | None
    market: Market
    stored: Bars


class Kind(Enum):
    UNPRICED = auto()
    COPY = auto()
    DUPLICATE = auto()
    OUTSIDE_RANGE = auto()
    STALE = auto()
    AVERAGED = auto()
    OVERLAP = auto()
    SPARSE = auto()
    OFF_GRID = auto()


class Fault(NamedTuple):
    """The `rows` that break a rule, and the `cause` in words that are about one `row`."""

    kind: Kind
    rows: NDArray[np.intp]
    row: int
    cause: str


def fault_in(wrong: NDArray[np.bool_], kind: Kind, cause: str) -> Fault | None:
    return Fault(kind, np.flatnonzero(wrong), int(wrong.argmax()), cause) if wrong.any() else None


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


def range_cause(values: Float64s) -> str:
    o, h, low, c = (f"{price:.10g}" for price in values[:VOLUME])
    crossed = "the high is below low, so " if values[HIGH] < values[LOW] else ""
    return f"{crossed}the high {h} and the low {low} do not enclose the open {o} and the close {c}"


def unpriced(bars: Bars, context: Context) -> Fault | None:
    return fault_in(~priced(bars.values), Kind.UNPRICED, "a price is not finite and positive")


def copies(bars: Bars, context: Context) -> Fault | None:
    again = np.flatnonzero(bars.time[1:] == bars.time[:-1]) + 1
    if not len(again):
        return None
    values = np.column_stack([bars.values, *bars.features.values()])
    same = np.isclose(values[again - 1], values[again], 0, 0, equal_nan=True).all(axis=1)
    rows = again[same]
    return Fault(Kind.COPY, rows, int(rows[0]), "this repeats a row") if len(rows) else None


def duplicates(bars: Bars, context: Context) -> Fault | None:
    """Of the rows with one time, all but the last are at fault."""
    earlier = np.flatnonzero(bars.time[1:] == bars.time[:-1])
    cause = "an earlier row has the same time and other values"
    return Fault(Kind.DUPLICATE, earlier, int(earlier[0]) + 1, cause) if len(earlier) else None


def wrong_ranges(bars: Bars, context: Context) -> Fault | None:
    if not (wrong := outside_range(bars.values)).any():
        return None
    return fault_in(wrong, Kind.OUTSIDE_RANGE, range_cause(bars.values[wrong.argmax()]))


def stale_closes(bars: Bars, context: Context) -> Fault | None:
    """A batch too short to judge alone is stale if most of it carries on a stored run."""
    if context.timeframe is None or context.timeframe.intraday:
        return None
    stale = ~sound_rows(bars, context.timeframe)
    if not stale.any() and len(bars) <= STALE_WINDOW:
        before = context.stored.between(None, int(bars.time[0]) - 1)
        runs, alike = stale_runs(before, context.timeframe), closes_at_open(bars)
        if runs and len(before) - runs[-1].stop <= STRAY_BARS and alike.mean() > 0.5:
            stale = alike
    if not len(rows := np.flatnonzero(stale)):
        return None
    cause = (
        f"the bars up to {iso(bars.time[rows[-1]])[:10]} close where they open, and the next opens "
        "elsewhere: each close is really the bar's first price, as in Yahoo's daily FX bars, so "
        "the high and low give away the next return. Build them from intraday bars, or take them "
        "from another vendor"
    )
    return Fault(Kind.STALE, rows, int(rows[-1]), cause)


def heikin_ashi(bars: Bars, context: Context) -> Fault | None:
    """A batch is judged with the stored bars before it, so bars sent singly are refused too."""
    before = context.stored.values[: context.stored.time.searchsorted(bars.time[0])]
    values = np.concatenate([before, bars.values]) if len(before) else bars.values
    opens, bodies = values[:, OPEN], values[:, CLOSE] - values[:, OPEN]
    midway = np.abs(np.diff(opens) - bodies[:-1] / 2) < np.abs(bodies[:-1]) / 4
    if np.count_nonzero(midway) < AVERAGED_COUNT:
        return None
    rows = np.flatnonzero((bodies[:-1] != 0) & (np.diff(bodies) != 0))  # no others can tell
    rows, counts = rows + 1 - len(before), midway[rows].cumsum()
    alike = np.diff(counts, prepend=0) > 0
    counts[AVERAGED_WINDOW:] -= counts[:-AVERAGED_WINDOW].copy()
    if not len(rows := rows[alike & (counts >= AVERAGED_COUNT) & (rows >= 0)]):
        return None
    cause = (
        "these are Heikin-Ashi candles: each opens midway between the open and the close of the "
        "one before. Nobody could trade at such averages, and they make any market look "
        "predictable. Export or send ordinary candles"
    )
    return Fault(Kind.AVERAGED, rows, int(rows[0]), cause)


def jumps(bars: Bars) -> NDArray[np.intp]:
    """The rows that gap as a split would: between one bar and the next, not within a bar."""
    close = np.log(bars.close)
    large = np.flatnonzero(np.abs(np.diff(close)) > JUMP)
    rows: NDArray[np.intp] = large[
        np.abs(np.log(bars.values[large + 1, OPEN]) - close[large]) > 0.8 * JUMP
    ]
    return rows + 1


def jump_notes(bars: Bars, *, intraday: bool) -> list[str]:
    if not len(rows := jumps(bars)):
        return []
    listed = ", ".join(
        f"{iso(bars.time[row])[: 16 if intraday else 10].replace('T', ' ')} "
        f"({bars.close[row] / bars.close[row - 1] - 1:+.0%})"
        for row in rows[:JUMPS_LISTED]
    )
    more = f" and {len(rows) - JUMPS_LISTED:,} more" if len(rows) > JUMPS_LISTED else ""
    return [
        f"The price jumps on {listed}{more}. Such a jump may be a real move or a split that the "
        "earlier bars are not adjusted for; the prices are left as they are."
    ]


def closes_at_open(bars: Bars) -> NDArray[np.bool_]:
    """The bars whose close is within a tenth of their range of their open."""
    values = bars.values
    return np.abs(bars.close - values[:, OPEN]) < (values[:, HIGH] - values[:, LOW]) / 10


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
