"""The one function that moves a series forward over newly closed bars."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nextbar.bars import Bars
from nextbar.clock import Clock
from nextbar.engine.inputs import log_returns_of
from nextbar.engine.reader import BarReader, market_in
from nextbar.engine.retraining import StartTraining, apply_change, model_changes
from nextbar.engine.rows import MISSING, issue_rows
from nextbar.engine.state import State
from nextbar.markets import Market, recognise
from nextbar.schema import Forecast
from nextbar.store.records import Promotion
from nextbar_models import FIRST_FORECAST, FIRST_TRAINING, PREDICTION

MARKET_CHECKS = (FIRST_FORECAST - 1, 100, 200, FIRST_TRAINING - 1, 450, 900, 2_000, 8_000)
"""The counts of bars after which a series' hours are inferred from the bars so far."""


@dataclass(frozen=True)
class Step:
    """What a run of bars gave, and the state after it."""

    state: State
    forecasts: list[Forecast]
    promotions: list[Promotion]
    predictions: NDArray[np.void]  # [bars, horizons] all that the models said, naive ones too

    @classmethod
    def empty(cls, state: State) -> "Step":
        return cls(state, [], [], np.empty((0, 1), PREDICTION))

    def then(self, later: "Step") -> "Step":
        return Step(
            later.state,
            self.forecasts + later.forecasts,
            self.promotions + later.promotions,
            np.concatenate([self.predictions, later.predictions]),
        )


def advance(
    state: State,
    bars: Bars,
    reader: BarReader,
    start_training: StartTraining,
    clock: Clock | None = None,
    issued: Sequence[Forecast] = (),
    progress: Callable[[int], None] = lambda bars: None,
    horizon: int | None = None,
) -> Step:
    """For each bar: scores the last forecast, retrains with the fast method, and forecasts.

    `bars` follow those that `state` has seen, and `reader` holds them too. `issued` are the rows
    that exist already for that span: they are scored, and not made again. A replay has no
    `clock`, and wants the rows of one `horizon` only. The result does not depend on how bars are
    cut into calls, and `state` is not changed.
    """
    count, market = _market_change(state, bars, reader)
    if not count:
        return _advance(state, bars, reader, start_training, clock, issued, progress, horizon)
    head, rest, last = bars[:count], bars[count:], int(bars.time[count - 1])
    early = [row for row in issued if row.bar_time <= last]
    head_clock = None if rest else clock
    step = _advance(state, head, reader, start_training, head_clock, early, progress, horizon)
    step = replace(step, state=_relearned(step.state, market, reader, start_training))
    if not rest:
        return step
    later = issued[len(early) :]
    return step.then(
        advance(step.state, rest, reader, start_training, clock, later, progress, horizon)
    )


def _advance(
    state: State,
    bars: Bars,
    reader: BarReader,
    start_training: StartTraining,
    clock: Clock | None = None,
    issued: Sequence[Forecast] = (),
    progress: Callable[[int], None] = lambda bars: None,
    horizon: int | None = None,
) -> Step:
    state, reader = state.copy(), state.view(reader)
    cursor, feed = state.cursor, state.series.feed
    market = market_in(reader, feed)
    closes = market.close_times(bars.time, feed.timeframe)
    previous = None if cursor.bar_time is None else reader.bars(feed, end=cursor.bar_time, last=1)
    log_returns, cursor.extras = log_returns_of(state.series, bars, reader, previous, cursor.extras)
    if lacked := [
        row.bar_time for row in issued if row.origin != "replay" and row.reason == MISSING
    ]:
        log_returns.lacking[np.isin(bars.time, lacked)] = True  # what came later was not there then

    parts, models, promotions, start = [], [], [], 0
    for change in (*model_changes(state, bars, closes, reader, start_training), None):
        stop = change.row if change else len(bars)
        if stop > start:
            parts.append(state.forecaster.advance(log_returns[start:stop], state.ensemble))
            models += state.models_for(bars.time[start:stop])
            progress(stop - start)
        if change and (promotion := apply_change(state, change, int(bars.time[stop]))):
            promotions.append(promotion)
        start = stop
    predictions = parts[0] if len(parts) == 1 else np.concatenate(parts)

    now = clock() if clock else None  # only now, since training may have taken a while
    forecasts = issue_rows(
        state, market, bars, closes, log_returns, predictions, models, issued, now, horizon
    )
    cursor.bars, cursor.bar_time = cursor.bars + len(bars), int(bars.time[-1])
    cursor.closed_at = int(closes[-1])
    return Step(state, forecasts, promotions, predictions)


def _market_change(state: State, bars: Bars, reader: BarReader) -> tuple[int, Market | None]:
    """After how many of the bars they show other hours than were assumed, and those; or 0."""
    cursor, feed = state.cursor, state.series.feed
    for count in (check - cursor.bars for check in MARKET_CHECKS):
        if 0 < count <= len(bars):
            times = state.view(reader).bars(feed, end=int(bars.time[count - 1])).time
            given = market_in(reader, feed)
            market = (given == Market() and recognise(times, feed.timeframe)) or given
            market = market.fitted(times, feed.timeframe)
            if market != (cursor.inferred_market or given):
                return count, None if market == given else market
    return 0, None


def _relearned(
    state: State, market: Market | None, reader: BarReader, start_training: StartTraining
) -> State:
    """The state as if the series had always had that market. Its record stays."""
    old, fresh = state.cursor, State.new(state.series, state.cursor.live_from)
    fresh.cursor.inferred_market, fresh.cursor.left_out = market, old.left_out
    bars = fresh.view(reader).bars(state.series.feed, end=old.bar_time)
    fresh = _advance(fresh, bars, reader, start_training).state
    kept = {
        name: vars(old)[name]
        for name in ("markets", "first_row", "first_live", "expires_at", "revisions")
    }
    return replace(fresh, cursor=replace(fresh.cursor, **kept), record=state.record)
