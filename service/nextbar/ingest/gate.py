"""From arriving bars to the update that stores them.

A batch adds to the stored bars, a fetch restates the latest of them, and a whole history, such as
a file's, stands for all in its span. The rules are those of `sanity`, `labels` and `comparison`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nextbar.bars import Bars, Feed, Float64s, Times, widened
from nextbar.ingest import comparison, sanity
from nextbar.ingest.cleaning import cleaned
from nextbar.ingest.grid import check_grid, session_dates, week_labels
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.markets.calendars import FX
from nextbar.sources.protocol import Reply, Split
from nextbar.timeframes import WEEK, Timeframe

CONTEXT_BARS = 60  # the stored bars before a batch that it is judged with
STRAY_BARS = 4  # so many bars that look sound do not end a run of stale closes


def batch_update(
    feed: Feed,
    market: Market,
    stamps: tuple[Times, Times],
    values: Float64s,
    read: Callable[..., Bars],
    now: float,
    *,
    overwrite: bool = False,
    features: Mapping[str, Float64s] | None = None,
) -> BarUpdate:
    """Takes all the rows or none; a `BarError` gives the index of the one at fault.

    `stamps` are instants and their offsets from UTC. `read(end=, last=)` gives stored bars.
    """
    timeframe, time = feed.timeframe, stamps[0]
    length = timeframe.seconds
    if not timeframe.intraday:
        time = session_dates(*stamps, market)
    end = int(time.max()) + 2 * length
    stored = read(end=end, last=2 * (end - int(time.min())) // length + CONTEXT_BARS)
    if timeframe is Timeframe.W1:  # the stored weeks show where a holiday week's date belongs
        known = stored.time[:0] if overwrite else stored.time
        time = week_labels(np.append(time, known))[: len(time)]
    if (wrong := sanity.outside_range(values)).any():
        raise sanity.range_error(values, int(wrong.argmax()))
    closes = market.fitted(np.union1d(time, stored.time), timeframe).close_times(time, timeframe)
    if timeframe is Timeframe.D1 and market.calendar == FX:  # a broker's day may end before ours
        opens, on_eve = stamps[0], (stamps[0] + stamps[1]) // length < time // length
        closes = np.where(on_eve, np.minimum(closes, opens + length), closes)
    _check_closed(closes, timeframe, market, now)
    given = Bars(time, widened(values), features or {})
    rows = sanity.distinct_rows(time, np.column_stack([values, *given.features.values()]))
    bars, deleted = given[rows], None
    if overwrite:
        rest_of_week = WEEK - 1 if timeframe is Timeframe.W1 else 0
        deleted = int(bars.time[0]), int(bars.time[-1]) + rest_of_week
        stored = stored.without(*deleted)
    try:
        _check_closes(stored, bars, timeframe)
        comparison.check_agreement(stored, bars, timeframe)
        check_grid(bars.time, stored.time, timeframe, market)
    except sanity.BarError as error:
        raise sanity.BarError(str(error), int(rows[error.row])) from None
    span = int(bars.time[0]), int(bars.time[-1])
    return BarUpdate(feed, market, comparison.changed(stored, bars), deleted=deleted, pushed=span)


def fetched_update(
    feed: Feed, market: Market, bars: Bars, stored: Bars, splits: Sequence[Split] = ()
) -> BarUpdate:
    """The stored bars before those that were fetched are brought to the same basis."""
    comparison.check_agreement(stored, bars, feed.timeframe)
    if sanity.stale_runs(stored, feed.timeframe):
        return _mirrored(feed, market, bars, stored, splits)
    return _restated(feed, market, bars, stored, splits)


def history_update(feed: Feed, market: Market, bars: Bars, stored: Bars, parts: Bars) -> BarUpdate:
    """`bars` are a whole history, built from `parts`. Under new times, it replaces the old."""
    try:
        comparison.check_agreement(stored, bars, feed.timeframe)
        comparison.check_continuity(stored, bars, feed.timeframe, market)
    except comparison.ConflictError:
        if not comparison.is_built_from(stored, parts, feed.timeframe):
            raise
        newest = stored[-comparison.MATCHED_BARS :]
        if len(comparison.changed(bars, newest)):
            return BarUpdate(
                feed, market, bars, deleted=(int(stored.time[0]), int(stored.time[-1]))
            )
    return _mirrored(feed, market, bars, stored, ())


def reply_bars(reply: Reply, timeframe: Timeframe, known: Bars) -> Bars:
    """A source's bars without any stale closes, which cannot be edited out as a file's can."""
    bars = cleaned(reply, timeframe, known)
    runs = sanity.stale_runs(bars, timeframe)
    if runs and len(bars) - runs[-1].stop < sanity.STALE_WINDOW:
        raise sanity.stale_error(bars, runs[-1].stop - 1)
    return bars[sanity.sound_rows(bars, timeframe)]


def _restated(
    feed: Feed, market: Market, bars: Bars, stored: Bars, splits: Sequence[Split]
) -> BarUpdate:
    changed = comparison.changed(stored, bars)
    adjustment = comparison.restatement(stored, bars, splits) if len(changed) else None
    if adjustment is not None:
        changed = comparison.changed(stored.adjusted(adjustment), bars)
    return BarUpdate(feed, market, changed, adjustment)


def _mirrored(
    feed: Feed, market: Market, bars: Bars, stored: Bars, splits: Sequence[Split]
) -> BarUpdate:
    """Also deletes the stored bars that `bars` skip, and the features' values that they blank."""
    update = _restated(feed, market, bars, stored, splits)
    update = replace(update, bars=update.bars.merged(comparison.blanked(stored, bars)))
    within = stored.between(bars.time[0], bars.time[-1]) if len(bars) else bars
    gone = np.setdiff1d(within.time, bars.time, assume_unique=True)
    if not len(gone):
        return update
    span = int(gone[0]), int(gone[-1])
    return replace(update, bars=bars.between(*span).merged(update.bars), deleted=span)


def _check_closed(closes: Times, timeframe: Timeframe, market: Market, now: float) -> None:
    remedy = (
        f"; with no `calendar` it lasts a full {timeframe} in the `timezone` {market.zone}, so set "
        "the series' `calendar` if its session ends sooner"
    )
    sanity.refuse(
        closes > now,
        "this bar has not closed yet" + ("" if market.calendar else remedy),
    )


def _check_closes(stored: Bars, bars: Bars, timeframe: Timeframe) -> None:
    """A batch too short to judge alone is refused if most of it carries on a run of stale bars."""
    sanity.check_closes(bars, timeframe)
    if timeframe.intraday or len(bars) > sanity.STALE_WINDOW:
        return
    before = stored.between(None, int(bars.time[0]) - 1)
    runs = sanity.stale_runs(before, timeframe)
    alike = sanity.closes_at_open(bars)
    if runs and len(before) - runs[-1].stop <= STRAY_BARS and alike.mean() > 0.5:
        raise sanity.stale_error(bars, int(np.flatnonzero(alike)[-1]))
