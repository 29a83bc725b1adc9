"""The one gate that all bars pass: a push, a fetch, a file and a frame.

A door parses and labels its rows, and `admit` judges them. The door is told of each fault. It
raises to refuse the bars, or returns to have the rows at fault dropped.

The admitted bars then become an update. A batch adds to the stored bars, a fetch restates the
latest of them, and a whole history, such as a file's, stands for all in its span.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nextbar.bars import Bars, Edge, Feed, Float64s, Times, widened
from nextbar.ingest import agreement, cleaning, grid, sanity
from nextbar.ingest.sanity import BarError, Context, Fault, Kind
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.markets.calendars import FX
from nextbar.sources.protocol import Reply, Split
from nextbar.timeframes import MINUTE, WEEK, Timeframe

CONTEXT_BARS = 60  # the stored bars before a batch that it is judged with

Rule = Callable[[Bars, Context], Fault | None]


def _conflicts(bars: Bars, context: Context) -> None:
    """Raises `ConflictError` at every door, since dropping rows would not settle it."""
    if context.timeframe and len(context.stored):
        agreement.check_agreement(context.stored, bars, context.timeframe)
        agreement.check_level(context.stored, bars)


# A source's bars are judged by these before they are labelled, which would hide their spacing.
REPLY_RULES: tuple[Rule, ...] = (grid.spacing,)
# Each rule sees the rows that the rules before it have left, in order of time.
ROW_RULES: tuple[Rule, ...] = (sanity.unpriced, sanity.copies, sanity.duplicates)
PRICE_RULES: tuple[Rule, ...] = (sanity.wrong_ranges,)
SERIES_RULES: tuple[Rule, ...] = (
    sanity.heikin_ashi,
    sanity.stale_closes,
    _conflicts,
    grid.overlaps,
    grid.sparse,
    grid.off_grid,
)


def admit(
    bars: Bars,
    context: Context,
    report: Callable[[Fault], None],
    repair: Callable[[Bars], Bars] = lambda bars: bars,
) -> Bars:
    """The rows that pass, oldest first, with highs and lows that enclose open and close.

    The faults that `report` is given number the rows as `bars` does. `repair` applies the splits
    and units that a source declares, before prices are judged.
    """
    rows = np.argsort(bars.time, kind="stable")
    if (bars.time[1:] < bars.time[:-1]).any():
        bars = bars[rows]

    def passing(bars: Bars, rules: Sequence[Rule]) -> Bars:
        nonlocal rows
        for rule in rules:
            if len(bars) and (fault := rule(bars, context)):
                report(fault._replace(rows=rows[fault.rows], row=int(rows[fault.row])))
                kept = np.delete(np.arange(len(bars)), fault.rows)
                bars, rows = bars[kept], rows[kept]
        return bars

    bars = passing(repair(passing(bars, ROW_RULES)), PRICE_RULES)
    return passing(replace(bars, values=widened(bars.values)), SERIES_RULES)


def reply_bars(reply: Reply, timeframe: Timeframe, known: Bars) -> Bars:
    """A source's bars without those at fault, which cannot be edited out as a file's can."""
    given = cleaning.parsed(reply, timeframe)

    def report(fault: Fault) -> None:
        if fault.kind is Kind.AVERAGED:
            raise BarError(fault.cause, fault.row)
        if fault.kind is Kind.STALE:
            later = np.count_nonzero(given.time > given.time[fault.row])
            if later < sanity.STALE_WINDOW:  # too few to show that the run has ended
                raise BarError(fault.cause, fault.row)

    # They are compared with the stored bars once they are closed and resampled.
    context = Context(timeframe, reply.market, Bars.empty())
    for rule in REPLY_RULES:
        if fault := rule(reply.bars, context):
            raise BarError(fault.cause, fault.row)
    return admit(given, context, report, partial(cleaning.repaired, reply, known))


def batch_update(
    feed: Feed,
    market: Market,
    stamps: tuple[Times, Times],
    values: Float64s,
    read: Callable[..., Bars],
    now: float,
    *,
    overwrite: bool = False,
    edge: Edge | None = None,
    features: Mapping[str, Float64s] | None = None,
) -> BarUpdate:
    """Takes all the rows or none; a `BarError` gives the index of the one at fault.

    `stamps` are instants and their offsets from UTC. `read(end=, last=)` gives stored bars.
    `edge` says which end of a week its date names.
    """
    timeframe, time = feed.timeframe, stamps[0]
    length = timeframe.seconds
    if not timeframe.intraday:
        time = grid.session_dates(*stamps, market)
    end = int(time.max()) + 2 * length
    stored = read(end=end, last=2 * (end - int(time.min())) // length + CONTEXT_BARS)
    if timeframe is Timeframe.W1:
        time = grid.week_labels(time, edge, None if overwrite else stored.time)
    sanity.refuse(time % MINUTE != 0, "time must be the bar's open, which is on a whole minute")
    closes = market.fitted(np.union1d(time, stored.time), timeframe).close_times(time, timeframe)
    if timeframe is Timeframe.D1 and market.calendar == FX:  # a broker's day may end before ours
        opens, on_eve = stamps[0], (stamps[0] + stamps[1]) // length < time // length
        closes = np.where(on_eve, np.minimum(closes, opens + length), closes)
    _check_closed(closes, timeframe, market, now)
    deleted = None
    if overwrite:
        rest_of_week = WEEK - 1 if timeframe is Timeframe.W1 else 0
        deleted = int(time.min()), int(time.max()) + rest_of_week
        agreement.check_replacement(stored.between(*deleted), len(np.unique(time)))
        stored = stored.without(*deleted)
    bars = admit(Bars(time, values, features or {}), Context(timeframe, market, stored), _refuse)
    span = int(bars.time[0]), int(bars.time[-1])
    return BarUpdate(feed, market, agreement.changed(stored, bars), deleted=deleted, pushed=span)


def fetched_update(
    feed: Feed, market: Market, bars: Bars, stored: Bars, splits: Sequence[Split] = ()
) -> BarUpdate:
    """The stored bars before those that were fetched are brought to the same basis."""
    agreement.check_agreement(stored, bars, feed.timeframe)
    if sanity.stale_runs(stored, feed.timeframe):
        return _mirrored(feed, market, bars, stored, splits)
    return _restated(feed, market, bars, stored, splits)


def history_update(feed: Feed, market: Market, bars: Bars, stored: Bars, parts: Bars) -> BarUpdate:
    """`bars` are a whole history, built from `parts`. Under new times, it replaces the old."""
    try:
        agreement.check_agreement(stored, bars, feed.timeframe)
        agreement.check_continuity(stored, bars, feed.timeframe, market)
    except agreement.ConflictError:
        if not agreement.is_built_from(stored, parts, feed.timeframe):
            raise
        newest = stored[-agreement.MATCHED_BARS :]
        if len(agreement.changed(bars, newest)):
            return BarUpdate(
                feed, market, bars, deleted=(int(stored.time[0]), int(stored.time[-1]))
            )
    return _mirrored(feed, market, bars, stored, ())


def _restated(
    feed: Feed, market: Market, bars: Bars, stored: Bars, splits: Sequence[Split]
) -> BarUpdate:
    changed = agreement.changed(stored, bars)
    adjustment = agreement.restatement(stored, bars, splits) if len(changed) else None
    if adjustment is not None:
        changed = agreement.changed(stored.adjusted(adjustment), bars)
    return BarUpdate(feed, market, changed, adjustment)


def _mirrored(
    feed: Feed, market: Market, bars: Bars, stored: Bars, splits: Sequence[Split]
) -> BarUpdate:
    """Also deletes the stored bars that `bars` skip, and the features' values that they blank."""
    update = _restated(feed, market, bars, stored, splits)
    update = replace(update, bars=update.bars.merged(agreement.blanked(stored, bars)))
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


def _refuse(fault: Fault) -> None:
    if fault.kind is not Kind.COPY:
        raise BarError(fault.cause, fault.row)
