"""What an update does to bars that a series has learned."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nextbar.bars import HIGH, LOW, VOLUME, Bars
from nextbar.engine import BarReader, State
from nextbar.engine.arrivals import earliest_closes, latest_closes
from nextbar.engine.inputs import log_prices
from nextbar.engine.reader import market_in
from nextbar.ingest.update import BarUpdate

SLIGHT_SHARE = 0.25  # of the usual true range
SLIGHT_BARS = 20
CONTEXT_BARS = 30  # before a revision, to show the usual true range


class Revision(NamedTuple):
    since: int
    """The time of the series' first bar that is affected."""
    cause: str | None
    """In words; None if it is too slight to matter before the night."""


def as_learned(update: BarUpdate, stored: BarReader, state: State | None) -> BarUpdate:
    """A series' own update, without the feature values that come too late to change.

    A bar that was forecast live keeps what it had then, or training would rely on values that
    live work never gets. So do all learned bars of a pushed window of the latest ones, over which
    a bot works out its indicators anew. A replacement changes any value, and a feature's history
    may be added before its first value.
    """
    if not (state and state.usable and state.cursor.bars) or update.deleted:
        return update
    cursor, bars = state.cursor, update.bars
    if not (bars.features and len(learned := bars.between(None, cursor.bar_time))):
        return update
    old = stored.bars(update.feed, start=int(learned.time[0]), end=int(learned.time[-1]))
    fixed = np.isin(bars.time, old.time)
    if not _is_window(update, stored, state):
        fixed &= bars.time >= (cursor.first_live or np.inf)
    features = dict(bars.features)
    for name, arrivals in zip(state.series.features, cursor.extras.features, strict=True):
        if name in features and arrivals.first is not None:
            rows = fixed & (bars.time >= arrivals.first)
            features[name] = features[name].copy()
            features[name][rows] = old.feature(name)[old.time.searchsorted(bars.time[rows])]
    return replace(update, bars=replace(bars, features=features))


def revision_of(update: BarUpdate, stored: BarReader, state: State | None) -> Revision | None:
    """What an update of the series, or of one of its inputs, does to what it has learned."""
    if not (state and state.usable) or (learned := state.cursor.bar_time) is None:
        return None
    series = state.series
    if update.feed == series.feed:
        return _revision(update, stored, learned, series.features)
    if update.feed not in series.inputs:
        return None
    timeframe, market = series.feed.timeframe, market_in(state.view(stored), series.feed)
    deadline = int(earliest_closes(np.array([learned]), market, timeframe)[0])
    deadline -= series.lag_of(series.inputs.index(update.feed))
    bars = update.bars[
        latest_closes(update.bars.time, update.market, update.feed.timeframe) <= deadline
    ]
    if len(bars):  # a bar that merely comes late changes nothing: its rows were made without it
        known = stored.bars(update.feed, start=int(bars.time[0]), end=int(bars.time[-1])).time
        closes = latest_closes(bars.time, update.market, update.feed.timeframe)
        bars = bars[np.isin(bars.time, known) | (closes <= (state.cursor.first_live or np.inf))]
    if not (revision := _revision(replace(update, bars=bars), stored, deadline)):
        return None
    # The series' first bar to have seen it opened no more than its own length before.
    since = revision.since - timeframe.seconds
    return Revision(since, revision.cause and f"input {update.feed}: {revision.cause}")


def _is_window(update: BarUpdate, stored: BarReader, state: State) -> bool:
    """Whether a push reached the newest learned bar, and did not start at the oldest."""
    if update.pushed is None or update.pushed[1] < (state.cursor.bar_time or 0):
        return False
    return bool(len(stored.bars(update.feed, end=update.pushed[0] - 1, last=1)))


def _revision(
    update: BarUpdate, stored: BarReader, until: int, features: Sequence[str] = ()
) -> Revision | None:
    """What the update does to the stored bars labelled up to `until`, as the models see them.

    Models see log changes only, so restating all of a history after a split changes nothing.
    `features` names those that the models are given.
    """
    bars = update.bars.between(None, until)
    starts = [
        *bars.time[:1].tolist(),
        *(update.deleted or ())[:1],
        *(update.adjustment or ())[:1],
    ]
    if not starts or (start := min(starts)) > until:
        return None
    old = stored.bars(update.feed, end=start - 1, last=CONTEXT_BARS)
    old = old.merged(stored.bars(update.feed, start=start, end=until))
    new = update.applied(old).merged(bars)
    if len(moved := np.setxor1d(old.time, new.time, assume_unique=True)):
        added = np.isin(moved, new.time).any()
        return Revision(int(moved[0]), f"older bars were {'added' if added else 'deleted'}")
    if not len(old):
        return None
    of_values = _of_values(old, new)
    before, after = old.feature_table(features), new.feature_table(features)
    differs = ~np.isclose(before, after, 0, 0, equal_nan=True).all(axis=1)
    if not differs.any():
        return of_values
    since = int(old.time[differs.argmax()])
    return Revision(min(since, of_values.since) if of_values else since, "features were corrected")


def _of_values(old: Bars, new: Bars) -> Revision | None:
    before = log_prices(old)
    sizes = np.abs(log_prices(new) - before).max(axis=1)
    volumes = ~np.isclose(old.values[:, VOLUME], new.values[:, VOLUME], equal_nan=True)
    if not len(changed := np.flatnonzero((sizes > 1e-12) | volumes)):
        return None
    true_range = np.median(before[:, HIGH].clip(min=0) - before[:, LOW].clip(max=0))
    slight = len(changed) <= SLIGHT_BARS and sizes.max() <= SLIGHT_SHARE * true_range
    return Revision(int(old.time[changed[0]]), None if slight else "bars were corrected")
