"""How much an update changes bars that have been learned, and how late an input's bars come."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nextbar.bars import HIGH, LOW, VOLUME, Bars
from nextbar.engine import BarReader
from nextbar.engine.inputs import log_prices
from nextbar.engine.state import Arrivals
from nextbar.ingest.update import BarUpdate

SLIGHT_SHARE = 0.25  # of the usual true range
SLIGHT_BARS = 20
CONTEXT_BARS = 30  # before a revision, to show the usual true range

KEPT_ARRIVALS = 50
# The share of an input's bars that must be late for a lag to be adopted, and for it to be kept.
OFTEN_LATE, SELDOM_LATE = 0.1, 0.04


class Revision(NamedTuple):
    since: int
    """The time of the first bar that is affected."""
    cause: str | None
    """In words; None if it is too slight to matter before the night."""


def revision_of(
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


def with_delay(arrivals: Arrivals, seconds: float | None) -> Arrivals:
    """The least delay is kept, since some sources allow more for one bar than for the next."""
    if seconds is None or (arrivals.delay is not None and arrivals.delay <= seconds):
        return arrivals
    return replace(arrivals, delay=seconds)


def with_arrival(arrivals: Arrivals, lag: int, newest: int) -> Arrivals:
    """Counts an input's bar that a lag of so many seconds would have hidden from the series.

    Of the bars that come in time, one counts for each of the series' own, `newest` being its last.
    """
    if not lag and newest == arrivals.counted_at:
        return arrivals
    lags = (*arrivals.lags, lag)[-KEPT_ARRIVALS:]
    needed = sorted(lags)[-math.ceil(OFTEN_LATE * len(lags))]
    still_late = sum(each >= arrivals.lag for each in lags) >= SELDOM_LATE * len(lags)
    kept = max(needed, arrivals.lag) if still_late else needed
    return replace(arrivals, lags=lags, lag=kept, counted_at=newest)
