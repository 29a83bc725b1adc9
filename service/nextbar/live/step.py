"""Forecasts a series' newest bars at once, without training anything."""

from typing import NamedTuple

from nextbar.bars import Bars
from nextbar.clock import Clock
from nextbar.engine import BarReader, Series, State, Training, advance
from nextbar.engine.reader import market_in, stale_spans
from nextbar.engine.retraining import Started
from nextbar.live.nightly import NightlyTrainer
from nextbar.live.owner import EVERY_BAR, LiveSeries
from nextbar.schema import Forecast
from nextbar.store.records import Promotion

PROMPT_BARS = 64  # more new bars than this are learned in the background
BASE_MODEL_BARS = 1_000  # that the base model reads when it forecasts in place of a state


class Learned(NamedTuple):
    """What there is to store. There is no state if the base model made the rows."""

    state: State | None
    forecasts: list[Forecast]
    promotions: list[Promotion]


class _MustTrainError(Exception):
    """The bars need a model that has not been trained, so they are left to the background."""


def step(
    live: LiveSeries, reader: BarReader, store: BarReader, trainer: NightlyTrainer, clock: Clock
) -> Learned | None:
    """Gives None if the bars are left to a job. `reader` may hold bars that `store` lacks."""
    state, served, feed = live.state, live.served, live.feed
    if state is None or state.cursor.bar_time is None or served is None or live.held:
        return None
    bars = reader.bars(feed, start=served + 1, last=PROMPT_BARS + 1)
    if not 0 < len(bars) <= PROMPT_BARS:
        return None
    current = state.cursor.bar_time == served and state.cursor.live_from == live.live_from()
    if live.phase == "rebuilding":
        if not (current and state.cursor.series == live.series):
            return _by_base_model(live, bars, reader, clock)
    elif live.busy or not current:
        return None

    def trained(series: Series, view: BarReader, due: Training) -> Started | None:
        if live.phase == "rebuilding":  # the rebuild trains its own models
            return None
        finished = trainer.finished(feed)
        if due not in finished:
            # Bots await a bar that has just closed, so a late model waits for the next one.
            closed = market_in(view, feed).close_times(bars.time, feed.timeframe)[0]
            awaited = len(bars) == 1 and clock() < closed + feed.timeframe.seconds
            if not (awaited and due.nightly):
                raise _MustTrainError
            trainer.start(series, state.view(store), due)
        through = state.cursor.trained_through or 0
        usable = [training for training in finished if through < training.through <= due.through]
        return Started(max(usable), lambda: finished[max(usable)]) if usable else None

    try:
        done = advance(state, bars, reader, trained, clock)
    except _MustTrainError:
        return None
    return Learned(done.state, done.forecasts, done.promotions)


def _by_base_model(live: LiveSeries, bars: Bars, reader: BarReader, clock: Clock) -> Learned | None:
    """Forecasts from the series' recent bars, while its state cannot serve."""
    feed, state = live.feed, State.new(live.series, live.live_from())
    recent = reader.bars(feed, last=BASE_MODEL_BARS)
    stale = stale_spans(recent, feed.timeframe, live.revisions.unsound_through)
    state.cursor.left_out = ((EVERY_BAR, int(recent.time[0]) - 1), *stale)
    state.cursor.first_row = int(bars.time[0])
    if not len(sound := state.view(reader).bars(feed, last=BASE_MODEL_BARS)):
        return None
    rows = advance(state, sound, reader, lambda *_: None, clock).forecasts
    return Learned(None, rows, []) if rows else None
