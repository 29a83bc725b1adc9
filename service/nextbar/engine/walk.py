"""The one function that walks a series forward over newly closed bars."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextbar.bars import Bars, Times
from nextbar.clock import Clock, iso
from nextbar.engine.issue import issue
from nextbar.engine.past import BarReader, last_closed, market_in, moves_of
from nextbar.engine.schedule import Training, nightly_members
from nextbar.engine.series import Series
from nextbar.engine.state import Cursor, State
from nextbar.engine.trainer import Trainer
from nextbar.entries import Promotion
from nextbar.forecasts import Forecast
from nextbar_models import MEMBERS, TRAINING_BARS, Challenger


@dataclass(frozen=True)
class Step:
    state: State
    forecasts: list[Forecast]
    promotions: list[Promotion]
    opinions: NDArray[np.void]  # for each bar, all that the models said, the naive forecast too
    scored: NDArray[np.bool_]  # for each bar, whether it scored the forecast before it


class _Takeover(NamedTuple):
    row: int
    training: Training
    challenger: Future[Challenger]


def advance(
    series: Series,
    state: State,
    bars: Bars,
    past: BarReader,
    trainer: Trainer,
    clock: Clock | None = None,
    progress: Callable[[int], None] = lambda bars: None,
) -> Step:
    """For each bar: scores the last forecast, retrains with the fast method, and forecasts.

    `bars` follow those that `state` has seen, and `past` holds them too. A replay has no
    `clock`. The result does not depend on how bars are cut into calls, and `state` is not changed.
    """
    state = state.copy()
    cursor, feed = state.cursor, series.feed
    market = market_in(past, feed)
    closes = market.close_times(bars.time, feed.timeframe)
    previous = None if cursor.bar_time is None else past.bars(feed, end=cursor.bar_time, last=1)
    moves, cursor.inputs_seen = moves_of(series, bars, past, previous, cursor.inputs_seen)

    parts, models, promotions, start = [], [], [], 0
    # Bots await a bar that has just closed, so a model that is not ready waits for the next.
    awaited = bool(clock and len(bars) == 1 and clock() < closes[0] + feed.timeframe.seconds)
    for takeover in (*_takeovers(series, cursor, bars, closes, past, trainer, awaited), None):
        stop = takeover.row if takeover else len(bars)
        if stop > start:
            parts.append(state.forecaster.advance(moves[start:stop], state.ensemble))
            models += [cursor.model] * (stop - start)
            progress(stop - start)
        if takeover:
            promotions.append(_judge(state, takeover, int(bars.time[stop])))
        start = stop

    opinions = parts[0] if len(parts) == 1 else np.concatenate(parts)
    now = clock() if clock else None  # only now, since training may have taken a while
    forecasts, scored = issue(series, state, market, bars, closes, moves, opinions, models, now)
    cursor.bars, cursor.bar_time = cursor.bars + len(bars), int(bars.time[-1])
    cursor.closed_at = int(closes[-1])
    return Step(state, forecasts, promotions, opinions, scored)


def relearn(series: Series, state: State, past: BarReader, trainer: Trainer) -> State:
    """Learns the stored bars anew, after a change of settings or damage. The record stays."""
    old = state.cursor
    bars = past.bars(series.feed, end=old.bar_time, last=TRAINING_BARS)
    if not len(bars):
        return State.new(series, old.live_from)
    as_history = State.new(series, live_from=int(bars.time[-1]) + 2 * series.feed.timeframe.seconds)
    fresh = advance(series, as_history, bars, past, trainer).state
    cursor = replace(
        fresh.cursor,
        live_from=old.live_from,
        night=old.night,
        bars=old.bars,
    )
    return replace(fresh, cursor=cursor, record=state.record)


def nightly_training(
    series: Series, cursor: Cursor, past: BarReader, night: int
) -> Training | None:
    """What a night has to train, if any bars have closed since the last training."""
    if cursor.trained_through is None or night <= cursor.night:
        return None
    through = last_closed(past, series.feed, series.schedule.cutoff(night))
    if through is None or through <= cursor.trained_through:
        return None
    return Training(through, nightly_members(series.feed.timeframe))


def _takeovers(
    series: Series,
    cursor: Cursor,
    bars: Bars,
    closes: Times,
    past: BarReader,
    trainer: Trainer,
    awaited: bool,
) -> list[_Takeover]:
    """Starts all the trainings that fall due in these bars, so that they run side by side."""
    counted = set(series.schedule.counted(cursor.bars, closes, cursor.live_from))
    nights = dict(series.schedule.nights(cursor.night, closes))
    takeovers = []
    for row in sorted(counted | nights.keys()):
        if row in counted:  # it learns from all that a night at this bar would, and more
            training: Training | None = Training(int(bars.time[row]), MEMBERS)
        else:
            training = nightly_training(series, cursor, past, nights[row])
        ready = training
        if training and awaited and row not in counted:
            ready = _newest_ready(series, cursor, trainer, training)
            trainer.in_background(series, past, training)
        if ready:
            takeovers.append(_Takeover(row, ready, trainer.at_once(series, past, ready)))
            cursor.trained_through = ready.through
        if ready == training:  # else the night is still owed
            cursor.night = nights.get(row, cursor.night)
    return takeovers


def _newest_ready(
    series: Series, cursor: Cursor, trainer: Trainer, due: Training
) -> Training | None:
    """The training that is due if it has finished, or else an earlier one that missed its turn."""
    served = cursor.trained_through or 0
    usable = [through for through in trainer.finished(series) if served < through <= due.through]
    return due._replace(through=max(usable)) if usable else None


def _judge(state: State, takeover: _Takeover, bar_time: int) -> Promotion:
    challenger, training = takeover.challenger.result(), takeover.training
    decision = state.forecaster.judge(challenger)
    model = "mlp-" + iso(training.through).replace("-", "").replace(":", "")
    if decision.promoted:
        fresh = challenger.ensemble
        state.ensemble = state.ensemble.renewed(fresh) if state.ensemble else fresh
        state.cursor.model = model
    return Promotion(
        bar_time,
        model,
        training.members,
        decision.promoted,
        decision.reason,
        decision.bars,
        decision.challenger_loss,
        decision.champion_loss,
    )
