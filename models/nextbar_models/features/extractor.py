"""Turns bars into feature rows, one bar at a time and from the past alone."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from nextbar_models.compiled import Float32s, Float64s, Integers, Rows, kernel, struct
from nextbar_models.config import LADDER, LogReturns, ModelConfig
from nextbar_models.features import baseline, columns, flags, flat_bars, ranks, traits
from nextbar_models.features import session_gaps as gaps
from nextbar_models.features.baseline import BASELINE, SCALED_BAR
from nextbar_models.features.horizon_baseline import (
    HORIZON_SCALES,
    level_mixes,
    pause_after,
    set_horizon_scales,
)
from nextbar_models.features.seasonal_ewma import CALENDAR, advance_calendar
from nextbar_models.features.session_gaps import HOUR

_STATE = struct(
    baseline=BASELINE,
    columns=columns.COLUMN_STATE,
    traits=traits.TRAIT_STATE,
    unflagged=flags.SIZES,
    later_calendar=CALENDAR,
)


@cache  # a live series is copied for each bar
def _constants(config: ModelConfig) -> tuple[Float32s, Rows, Integers]:
    """The columns' gains, each tracked horizon's level, and where the ladder is among them."""
    mixes = level_mixes(config.tracked, config.step_seconds)
    return columns.gains(config), mixes, np.searchsorted(config.tracked, LADDER)


class Features:
    """An online feature extractor. `memory` is one element of `Features.layout(config)`."""

    def __init__(self, config: ModelConfig, memory: Rows | None = None) -> None:
        memory = np.zeros(1, self.layout(config)) if memory is None else memory
        self._config = config
        self._gains, self._mixes, self._ladder = _constants(config)
        self._state = memory["state"]
        self._pauses = (memory["pauses"][0], memory["closures"][0])
        self._events = memory["events"][0]
        row = memory["latest"]
        self._extra_states = (memory["inputs"][0], memory["own"][0])
        self._row = row.view(np.float32)
        self._row_parts = (
            row["returns"][0],
            row["heights"][0],
            row["inputs"][0],
            row["own"][0],
            row["bar"],
            row["traits"],
        )

    @staticmethod
    def layout(config: ModelConfig) -> np.dtype[np.void]:
        return struct(
            state=_STATE,
            inputs=(columns.INPUT_STATE, (config.inputs,)),
            own=(ranks.FEATURE_STATE, (config.features,)),
            latest=columns.row_type(config),
            pauses=gaps.pause_table(config.step_seconds),
            closures=gaps.pause_table(max(config.step_seconds, HOUR)),
            events=traits.event_table(config.step_seconds),
        )

    @property
    def bars_seen(self) -> int:
        return int(self._state["baseline"]["bars"][0])

    def advance(self, log_returns: LogReturns) -> tuple[Float32s, Rows, Rows]:
        """Features [n, columns], SCALED_BAR [n] and HORIZON_SCALES [n, tracked horizons].

        Each is as known at its bar's close.
        """
        config = self._config
        if log_returns.inputs.shape[1] != config.inputs:
            raise ValueError(
                f"expected {config.inputs} extra inputs, got {log_returns.inputs.shape[1]}"
            )
        if (given := log_returns.features.shape[1]) != config.features:
            raise ValueError(f"expected {config.features} features of the user's, got {given}")
        features = np.empty((len(log_returns), len(self._gains)), np.float32)
        bars = np.empty(len(log_returns), SCALED_BAR)
        scales = np.empty((len(log_returns), len(self._mixes)), HORIZON_SCALES)
        _extract(
            self._state,
            *self._pauses,
            self._events,
            *self._extra_states,
            self._row,
            *self._row_parts,
            self._gains,
            self._mixes,
            self._ladder,
            config.step_seconds,
            log_returns.time,
            log_returns.local_time,
            log_returns.prices,
            log_returns.volume,
            log_returns.inputs,
            log_returns.features,
            log_returns.lacking,
            log_returns.upcoming,
            features,
            bars,
            scales,
        )
        return features, bars, scales


@kernel
def _extract(
    states: Rows,
    pauses: Rows,
    closures: Rows,
    events: Float32s,
    input_states: Rows,
    own_states: Rows,
    row: Float32s,
    returns: Float32s,
    heights: Float32s,
    input_columns: Rows,
    own_columns: Rows,
    bar_columns: Rows,
    trait_columns: Rows,
    gains: Float32s,
    mixes: Rows,
    ladder: Integers,
    step: int,
    time: Integers,
    local_time: Integers,
    prices: Float64s,
    volume: Float64s,
    inputs: Float64s,
    own: Float64s,
    lacking: NDArray[np.bool_],
    upcoming: NDArray[np.int32],
    features: Float32s,
    bars: Rows,
    scales: Rows,
) -> None:
    """`returns`, `heights` and the arrays of columns are views of `row`."""
    state, column_state, named = states[0].baseline, states[0].columns, bar_columns[0]
    trait_state, trait_row = states[0].traits, trait_columns[0]
    for n in range(len(time)):
        bar = bars[n]
        bar.time, bar.lacking = time[n], lacking[n]
        baseline.scale_bar(state, local_time[n], prices[n], bar)
        if bar.informative and state.bars:
            state.waited = max(0, local_time[n] - state.traded_time - step)
            filled = state.local_time > state.traded_time
            closed = filled and flat_bars.is_long(state.flats, state.waited // step)
            gaps.record_closure(closures, step, state.traded_time, state.waited * closed)
        if state.bars:
            gaps.record_pause(
                pauses, step, state.local_time, max(0, local_time[n] - state.local_time - step)
            )
        state.bars += 1
        state.local_time = local_time[n]
        pause = pause_after(pauses, step, local_time[n], upcoming[n], np.int64(0), local_time[n])

        if bar.informative:
            state.traded_time = local_time[n]
            if len(own_states) and state.bars > 1:
                flags.learn(own_states, states[0].unflagged, state, bar)
            height = baseline.update_baseline(state, step, bar)
            columns.write_window(state, bar, height, returns, heights)
            columns.write_closed_bar(state, column_state, step, bar, prices[n], volume[n], named)
            traits.write_moves(state, trait_state, bar, trait_row)
        elif bar.rebound:
            columns.forget_candle(named)
        columns.write_inputs(input_states, inputs[n], input_columns)
        ranks.write_features(own_states, own[n], own_columns)
        heeded = own_states[: 0 if lacking[n] else len(own_states)]
        flags.set_factors(heeded, states[0].unflagged, state)

        # Through a halt the last forecast stands, unless a session ends and a gap is to come.
        renewed = not bar.halted or pause > 0
        if renewed:
            state.pause = pause or gaps.usual_break(pauses, closures, step, local_time[n])
            state.closed_through = local_time[n] + state.pause
            advance_calendar(state.calendar, step, local_time[n], state.pause > 0)
            columns.write_coming_bar(state, column_state, step, named)
        baseline.set_scales(state, bar)
        set_horizon_scales(
            state, states[0].later_calendar, pauses, closures, step, upcoming[n], mixes, scales[n]
        )
        if renewed:
            columns.write_horizons(column_state, ladder, scales[n], named)
        if not bar.halted:
            traits.write_market(state, trait_state, step, bar, scales[n, 0], trait_row)
            if len(events):
                traits.write_events(trait_state, events, bar, named.volume_to_mean, trait_row)
        for i in range(len(row)):
            features[n, i] = row[i] * gains[i]
