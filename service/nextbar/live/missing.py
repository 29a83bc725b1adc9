"""Which of a series' inputs and features its forecasts are doing without."""

from collections.abc import Callable, Iterator

import numpy as np

from nextbar.bars import Feed
from nextbar.clock import iso
from nextbar.engine import State
from nextbar.engine.arrivals import NOTED_BARS
from nextbar.markets import Market
from nextbar.markets.expectation import certain_days
from nextbar.timeframes import DAY

MISSED_INTRADAY_BARS, MISSED_DAILY_BARS = 20, 3
LONG_WEEKEND = 4 * DAY  # allowed on top where the input's hours are not known
MISSED_VALUES = 20


def absence_notes(state: State | None, market_of: Callable[[Feed], Market | None]) -> Iterator[str]:
    """A note for each input and feature that has stopped, or that a recent bar lacked."""
    if state is None:
        return
    extras = state.cursor.extras
    outcome = "Such a bar is forecast without inputs and features, and gives no signal."
    for (feed, how), came in zip(
        missing_inputs(state, market_of).items(), extras.inputs, strict=False
    ):
        if how:
            yield f"input {feed}: {how}, so the forecasts do without it."
        elif came.bars_since_absent < NOTED_BARS and came.delay_needed:
            yield (
                f"input {feed}: a bar that was due had not come when the series' own did. {outcome}"
                f" Send it first or, if it comes late, set its delay_seconds = {came.delay_needed}."
            )
    for (name, how), given in zip(missing_features(state).items(), extras.features, strict=False):
        if how:
            yield f"feature {name}: {how}, so the forecasts do without it."
        elif given.bars_since_absent < NOTED_BARS:
            yield (
                f"feature {name}: a recent bar came without its value. {outcome}"
                " Send it with its bar or, if it is not known by then, with the next bar."
            )


def missing_inputs(
    state: State | None, market_of: Callable[[Feed], Market | None]
) -> dict[Feed, str | None]:
    """For each input, how it is missing, or None. It is judged as of the series' newest bar."""
    if state is None or not state.usable or (now := state.cursor.closed_at) is None:
        return {}
    series, cursor = state.series, state.cursor
    found: dict[Feed, str | None] = dict.fromkeys(series.inputs)
    for column, feed in enumerate(series.inputs):
        if (seen := cursor.extras.inputs[column].seen) is None:
            found[feed] = "it has had no bar that the series could use"
            continue
        market = market_of(feed) or cursor.markets[column + 1] or Market()
        if now - series.lag_of(column) > _given_up_at(feed, market, seen):
            found[feed] = f"it has had no bar since that of {iso(seen)}"
    return found


def missing_features(state: State | None) -> dict[str, str | None]:
    """For each feature, how it is missing, or None. One that comes seldom is given longer."""
    if state is None or not state.usable or not state.cursor.bars:
        return {}
    found: dict[str, str | None] = dict.fromkeys(state.series.features)
    for name, arrivals in zip(state.series.features, state.cursor.extras.features, strict=True):
        if arrivals.first is None:
            found[name] = "no bar has had a value for it"
        elif arrivals.gap >= max(MISSED_VALUES, 2 * arrivals.longest_gap):
            found[name] = f"the last {arrivals.gap:,} bars have had no value for it"
    return found


def _given_up_at(feed: Feed, market: Market, seen: int) -> int:
    """The instant by which an input whose last bar is `seen` has missed too many."""
    timeframe = feed.timeframe
    count = MISSED_INTRADAY_BARS if timeframe.intraday else MISSED_DAILY_BARS
    last_missed = certain_days(market).upcoming(np.array([seen]), timeframe, count)[:, -1]
    allowance = 0 if market.calendar else LONG_WEEKEND
    return int(market.close_times(last_missed, timeframe)[0]) + allowance
