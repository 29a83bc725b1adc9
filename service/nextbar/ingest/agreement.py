"""Compares arriving bars with stored ones: what is new, revised, restated or in conflict."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nextbar.bars import CLOSE, OPEN, VOLUME, Bars, Float64s, PriceAdjustment
from nextbar.clock import iso
from nextbar.errors import NextbarError
from nextbar.ingest.sanity import jumps, sound_rows
from nextbar.markets import Market
from nextbar.sources.protocol import Split
from nextbar.timeframes import DAY, Timeframe

FEW_BARS = 10  # so many may always be corrected
SHIFTED_BARS = 4  # so many equal bars in a row are the same bars
MATCHED_BARS = 20
MOST_REPLACED = 2  # stored bars that a replacement may delete for each that it brings
# In natural logarithms:
SAME_FACTOR = 0.004  # what rounding to a cent does to restated prices
LEAST_RESTATEMENT = 0.01  # anything smaller is a revision
# In mean absolute returns of a bar:
SMALL_REVISION = 0.2
LARGEST_STEP = 10


class ConflictError(NextbarError):
    """The bars do not belong with the stored ones. Whoever reports it adds the remedy."""

    kind = "conflict"


def changed(stored: Bars, fresh: Bars) -> Bars:
    """The fresh bars that are new or differ. An unknown volume or feature replaces nothing."""
    if not len(stored) or not len(fresh) or fresh.time[0] > stored.time[-1]:
        return fresh
    rows = np.minimum(stored.time.searchsorted(fresh.time), len(stored) - 1)
    seen, old, values = stored.time[rows] == fresh.time, stored.values[rows], fresh.values.copy()
    blank = np.isnan(values[:, VOLUME])
    values[seen & blank, VOLUME] = old[seen & blank, VOLUME]
    same = values == old
    same[:, VOLUME] |= blank
    unchanged, features = seen & same.all(axis=1), {}
    for name in {**stored.features, **fresh.features}:
        known, given = np.where(seen, stored.feature(name)[rows], np.nan), fresh.feature(name)
        features[name] = np.where(np.isnan(given), known, given)
        unchanged &= np.isnan(given) | (given == known)
    return Bars(fresh.time, values, features)[~unchanged]


def blanked(stored: Bars, fresh: Bars) -> Bars:
    """The fresh bars that lack a value which is stored, in a feature that they do give."""
    _, old, new = np.intersect1d(stored.time, fresh.time, assume_unique=True, return_indices=True)
    lost = np.zeros(len(new), np.bool_)
    for name, column in fresh.features.items():
        lost |= np.isnan(column[new]) & ~np.isnan(stored.feature(name)[old])
    return fresh[new[lost]]


def check_agreement(stored: Bars, fresh: Bars, timeframe: Timeframe) -> None:
    """Refuses the stored bars under other times, and bars that move otherwise than they do."""
    if min(len(stored), len(fresh)) < SHIFTED_BARS:
        return
    _check_times(stored, fresh)
    old, new = _shared(stored[sound_rows(stored, timeframe)], fresh)
    if len(old) <= FEW_BARS:
        return
    differs = _contradicts(old, new)
    count = np.count_nonzero(differs)
    if count > max(FEW_BARS, min(len(old) / 10, 5 * FEW_BARS)):
        row = int(differs.argmax())
        raise ConflictError(
            f"these bars contradict {count:,} of the {len(old):,} stored ones with the same times, "
            f"as another instrument's or another zone's would: {iso(old.time[row])} closed at "
            f"{old.close[row]:.10g}, and now at {new.close[row]:.10g}"
        )


def check_level(stored: Bars, fresh: Bars) -> None:
    """Refuses a correction that makes the price jump, unless enough bars show a restatement."""
    old, new = _shared(stored, fresh)
    if not len(old) or len(jumps(stored.merged(new))) <= len(jumps(stored)):
        return
    if np.count_nonzero(~_contradicts(old, new)) <= FEW_BARS:
        row = int(np.abs(_log_ratios(old, new)).argmax())
        raise ConflictError(
            f"these bars move stored ones to another price level, and too few of them match to "
            f"show a split: {iso(old.time[row])} closed at {old.close[row]:.10g}, and now at "
            f"{new.close[row]:.10g}"
        )


def check_replacement(replaced: Bars, brought: int) -> None:
    """Refuses scattered bars that would take the place of all that lie between them."""
    if len(replaced) > MOST_REPLACED * brought:
        raise ConflictError(
            f"these {brought:,} bars would replace all {len(replaced):,} stored ones from "
            f"{iso(replaced.time[0])} to {iso(replaced.time[-1])}"
        )


def check_continuity(stored: Bars, fresh: Bars, timeframe: Timeframe, market: Market) -> None:
    """A history that shares too few bars to compare must meet the stored one, in time and price."""
    old, new = _shared(stored, fresh)
    if not len(stored) or not len(fresh) or len(old) > FEW_BARS:
        return
    limit = LARGEST_STEP * _usual_move(max(stored, fresh, key=len))
    if len(old):
        meets = np.abs(_log_ratios(old, new)).min() <= limit / 3
    else:
        early, late = sorted((stored, fresh), key=lambda bars: bars.time[0])
        expected = market.next_bars(early.time[-1:], timeframe)[0][0]
        pause = market.open_times(late.time[:1], timeframe)[0] - expected
        meets = (
            early.time[-1] < late.time[0]
            and pause <= (0 if market.calendar else 4 * DAY)  # a long weekend
            and abs(math.log(late.values[0, OPEN] / early.close[-1])) <= limit
        )
    if not meets:
        raise ConflictError(
            f"these bars ({_extent(fresh)}) neither repeat nor continue the stored ones "
            f"({_extent(stored)}), so they may be another instrument's"
        )


def is_built_from(stored: Bars, parts: Bars, timeframe: Timeframe) -> bool:
    """Whether the newest stored closes are those of `parts`, at any one offset in time."""
    last, reach = stored[-MATCHED_BARS:], timeframe.seconds + 2 * DAY
    if len(np.unique(last.close)) < SHIFTED_BARS:
        return False
    for time, close in zip(last.time[-SHIFTED_BARS:], last.close[-SHIFTED_BARS:], strict=True):
        near = parts.between(time - reach, time + reach)
        offsets = near.time[near.close == close] - time
        rows = parts.time.searchsorted(last.time + offsets[:, None], "right") - 1
        if ((parts.close[rows] == last.close).mean(axis=1) >= 0.7).any():
            return True
    return False


def restatement(stored: Bars, fresh: Bars, splits: Sequence[Split]) -> PriceAdjustment | None:
    """How the source has moved stored bars to a new basis, if it has.

    The evidence is the same bars at other prices or, where none overlap, a split since the last.
    """
    if not len(stored) or not len(fresh):
        return None
    end = int(stored.time[-1]) + 1
    old, new = _shared(stored, fresh)
    if not len(times := old.time):
        ratio = math.prod(split.ratio for split in splits if split.time >= end)
        return None if ratio == 1 else PriceAdjustment(end, 1 / ratio)
    shifts = _log_ratios(old, new)
    shift = float(np.median(shifts[:3]))
    if abs(shift) < LEAST_RESTATEMENT:
        return None
    # Bars from the split on may have arrived before the source restated the earlier ones.
    moved = np.abs(shifts - shift) < np.abs(shifts)
    count = int(np.flatnonzero(moved)[-1]) + 1
    before = end if count == len(times) else int(times[count])
    for split in splits:
        if abs(shift + math.log(split.ratio)) < SAME_FACTOR:
            return PriceAdjustment(before, 1 / split.ratio)
    alike = np.count_nonzero(np.abs(shifts[:count] - shift) < SAME_FACTOR)
    return PriceAdjustment(before, math.exp(shift)) if alike >= max(2, 0.8 * count) else None


def _contradicts(old: Bars, new: Bars) -> NDArray[np.bool_]:
    """The bars whose ratio to their stored copy differs from that of the bars on both sides.

    A split or a dividend scales a whole run of bars alike, so it contradicts nothing.
    """
    ratios = _log_ratios(old, new)
    ticks = np.diff(np.unique(new.values[:, :VOLUME]))
    rounding = np.minimum(ticks.min(initial=np.inf) / new.close, SAME_FACTOR)
    tolerance = SMALL_REVISION * _usual_move(old) + rounding * (np.abs(ratios) > LEAST_RESTATEMENT)
    steps = np.abs(np.diff(ratios, prepend=np.inf, append=np.inf))
    differs: NDArray[np.bool_] = (np.minimum(steps[:-1], steps[1:]) > tolerance) & (ratios != 0)
    return differs


def _check_times(stored: Bars, fresh: Bars) -> None:
    last = stored.values[-SHIFTED_BARS:, :VOLUME]
    if len(np.unique(last[:, CLOSE])) < SHIFTED_BARS:  # flat bars repeat by chance
        return
    ends = np.flatnonzero(fresh.close == last[-1, CLOSE])
    times = [
        int(fresh.time[end])
        for end in ends.tolist()
        if np.array_equal(fresh.values[max(0, end + 1 - SHIFTED_BARS) : end + 1, :VOLUME], last)
    ]
    if times and stored.time[-1] not in times:
        raise ConflictError(
            f"the stored bar of {iso(stored.time[-1])} now comes as {iso(times[0])}"
        )


def _shared(stored: Bars, fresh: Bars) -> tuple[Bars, Bars]:
    _, old, new = np.intersect1d(stored.time, fresh.time, True, return_indices=True)
    return stored[old], fresh[new]


def _log_ratios(old: Bars, new: Bars) -> Float64s:
    ratios: Float64s = np.median(np.log(new.values[:, :VOLUME] / old.values[:, :VOLUME]), axis=1)
    return ratios


def _usual_move(bars: Bars) -> float:
    """The mean absolute log return, with bad ticks and splits cut down to size."""
    moves = np.abs(np.diff(np.log(bars.close)))
    if not moves.any():
        return LEAST_RESTATEMENT
    return float(np.minimum(moves, 5 * np.median(moves[moves > 0])).mean())


def _extent(bars: Bars) -> str:
    return (
        f"{iso(bars.time[0])} to {iso(bars.time[-1])}, "
        f"from {bars.values[0, OPEN]:.6g} to {bars.close[-1]:.6g}"
    )
