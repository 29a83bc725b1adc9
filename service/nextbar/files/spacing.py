"""The length of a file's bars, from the gaps between its stamps."""

import numpy as np

from nextbar.files.table import FileError, Integers, commonest, counted
from nextbar.timeframes import DAY, HOUR, MINUTE, WEEK, Timeframe

# Clock changes and half days bring daily stamps a few hours closer.
_SHORTEST_DAY = 19 * HOUR
_KNOWN = {timeframe.seconds: timeframe for timeframe in Timeframe}


def gaps_between(time: Integers) -> Integers:
    ordered = np.sort(time, kind="stable")
    gaps = ordered[1:] - ordered[:-1]
    return gaps[gaps > 0]


def find_spacing(gaps: Integers) -> int | None:
    """Seconds from one bar to the next where none is missing; None without two bars."""
    if not len(gaps):
        return None
    within_day = gaps[gaps < _SHORTEST_DAY]
    if len(within_day) <= 0.2 * len(gaps):
        days = int(np.quantile(np.round(gaps / DAY).clip(1), 0.4, method="lower"))
        return DAY if days <= 4 else WEEK if days <= 8 else days * DAY
    # In a thin market most bars may be missing, so a shorter gap wins if it is frequent too.
    lengths, counts = np.unique(within_day, return_counts=True)
    usual = lengths[counts.argmax()]
    frequent = (2 * counts > counts.max()) & (counts > 2) & (usual % lengths == 0)
    return int(lengths[frequent].min(initial=usual))


def known_timeframe(spacing: int | None) -> Timeframe | None:
    return _KNOWN.get(spacing or 0)


def unknown_timeframe(spacing: int | None) -> FileError:
    if spacing is None:
        return FileError("one bar does not show its timeframe. Give it with --timeframe.")
    return FileError(
        f"its bars are {_duration(spacing)} apart, which is none of the timeframes "
        f"{' '.join(Timeframe)}. Export one of those or, if bars are missing, give --timeframe."
    )


def check_timeframe(given: Timeframe, gaps: Integers, *, timed: bool) -> None:
    """Missing bars and a session's short last bar do not contradict a timeframe."""
    if given.intraday and not timed:
        raise FileError(f"it has dates but no times of day, so it is not {given}. {_REMEDY}")
    spacing = find_spacing(gaps)
    if spacing is None or spacing == given.seconds:
        return
    if spacing < given.seconds:
        short = (gaps < given.seconds).sum()
        fits = given.intraday and short <= (len(gaps) + 1) / 2 and _has_room(gaps, given)
    else:
        exact = gaps if given.intraday else np.round(gaps / DAY).astype(np.int64) * DAY
        fits = (exact == given.seconds).any() or (exact == commonest(exact)).sum() < 3
    if not fits:
        raise FileError(f"its bars are {_duration(spacing)} apart, not {given}. {_REMEDY}")


_REMEDY = "Correct --timeframe, or leave it out."


def _has_room(gaps: Integers, given: Timeframe) -> bool:
    """Two bars a session, the second of them short, are no sign of a shorter timeframe."""
    return len(gaps) > 1 and bool((gaps[1:] + gaps[:-1] > given.seconds).all())


def _duration(seconds: int) -> str:
    units = {"day": DAY, "hour": HOUR, "minute": MINUTE, "second": 1}
    name = next(name for name, unit in units.items() if seconds % unit == 0)
    return counted(seconds // units[name], name)
