"""Rules that sound bars obey, wherever they come from."""

import numpy as np

from nextbar.bars import CLOSE, HIGH, LOW, OPEN, Bars
from nextbar.timeframes import Timeframe

# Closes are stale where so many bars of a window look so. Of sound bars, about one in ten does.
STALE_WINDOW, STALE_COUNT = 30, 21


def first_sound(bars: Bars, timeframe: Timeframe) -> int:
    """The index just after the last run of bars whose close is really their first price, or 0.

    Such a bar closes where it opened, and the next opens elsewhere within its range, at the true
    close. So its high and low give away the next close-to-close return.
    """
    if timeframe.intraday or len(bars) <= STALE_COUNT:
        return 0
    opens, high, low, close = (bars.values[:, column] for column in (OPEN, HIGH, LOW, CLOSE))
    body, margin = np.abs(close - opens), (high - low) / 10
    bodiless = body < margin
    following = opens[1:]
    stale = bodiless[:-1] & (np.abs(following - close[:-1]) > body[:-1])
    stale &= (following < (high + margin)[:-1]) & (following > (low - margin)[:-1])
    counts = np.convolve(stale, np.ones(STALE_WINDOW))[: len(stale)]
    ends = np.flatnonzero(stale & (counts >= STALE_COUNT))
    if not len(ends):
        return 0
    end = int(ends[-1]) + 1
    return end + int(np.append(bodiless[end:], False).argmin())
