"""Turns bars into feature rows, one bar at a time and from the past alone."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from nextbar_models.compiled import Float32s, Float64s, Integers, Rows, kernel, struct
from nextbar_models.features import baseline, columns, ranks
from nextbar_models.features import session_gaps as gaps
from nextbar_models.features.baseline import BASELINE, SCALED_BAR
from nextbar_models.features.horizon_baseline import (
    HORIZON_SCALES,
    level_mixes,
    pause_after,
    set_horizon_scales,
)
from nextbar_models.features.outcomes import horizon_targets
from nextbar_models.features.seasonal_ewma import CALENDAR, advance_calendar
from nextbar_models.features.session_gaps import HOUR
from nextbar_models.series import LogReturns, ModelConfig

_STATE = struct(baseline=BASELINE, columns=columns.COLUMN_STATE, later_calendar=CALENDAR)


@cache  # a live series is copied for each bar
def _constants(config: ModelConfig) -> tuple[Float32s, Rows]:
    return columns.gains(config), level_mixes(config.horizons, config.step_seconds)


class Features:
    """An online feature extractor. `memory` is one element of `Features.layout(config)`."""

    def __init__(self, config: ModelConfig, memory: Rows | None = None) -> None:
        memory = np.zeros(1, self.layout(config)) if memory is None else memory
        self._config = config
        self._gains, self._mixes = _constants(config)
        self._state = memory["state"]
        self._pauses = (memory["pauses"][0], memory["closures"][0])
        row = memory["latest"]
        self._extra_states = (memory["inputs"][0], memory["own"][0])
        self._row = row.view(np.float32)
        self._row_parts = (
            row["returns"][0],
            row["heights"][0],
            row["inputs"][0],
            row["own"][0],
            row["horizons"][0],
            row["bar"],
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
        )

    @property
    def bars_seen(self) -> int:
        return int(self._state["baseline"]["bars"][0])

    def advance(self, log_returns: LogReturns) -> tuple[Float32s, Rows, Rows]:
        """Features [n, feature_count], SCALED_BAR [n] and HORIZON_SCALES [n, horizons].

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
            *self._extra_states,
            self._row,
            *self._row_parts,
            self._gains,
            self._mixes,
            config.step_seconds,
            log_returns.time,
            log_returns.local_time,
            log_returns.prices,
            log_returns.volume,
            log_returns.inputs,
            log_returns.features,
            log_returns.upcoming,
            features,
            bars,
            scales,
        )
        return features, bars, scales


@dataclass(frozen=True)
class Examples:
    """A training set: row i has the features at bar i's close, and bar i + 1 as its target."""

    features: Float32s
    """[n - 1, feature_count]"""
    targets: Float32s
    """[n - 1, 2] The next return and height, each divided by its scale."""
    scales: Float64s
    """[n - 1, 2] What turns a forecast of the targets into log units."""
    informative: NDArray[np.bool]
    """[n - 1] False where the next bar had no trading, or only undid a bad tick."""
    horizon_targets: Float32s
    """[n - 1, horizons, outcomes.TARGETS] What the bars from i + 1 on did together."""
    horizon_scales: Float64s
    """[n - 1, horizons] What turns those into log units."""
    time: Integers
    """[n - 1] The time of the next bar."""

    def through(self, time: int, horizons: tuple[int, ...]) -> "Examples":
        """The examples that the bars up to this one would give, with no trace of later ones."""
        count = int(self.time.searchsorted(time, "right"))
        known = Examples(*(array[:count] for array in vars(self).values()))
        targets = known.horizon_targets.copy()
        for h, horizon in enumerate(horizons):
            targets[max(0, count + 1 - horizon) :, h] = 0
        return replace(known, horizon_targets=targets)


def examples(config: ModelConfig, log_returns: LogReturns) -> Examples:
    """The nightly model's training set, for any other learner to be given too."""
    features, bars, horizon_scales = Features(config).advance(log_returns)
    targets = np.column_stack([bars["scaled_return"], bars["scaled_height"]])
    scales = np.column_stack([bars["return_scale"], bars["height_scale"]])
    return Examples(
        features[:-1],
        targets[1:].astype(np.float32),
        scales[:-1],
        bars["informative"][1:],
        horizon_targets(config.horizons, bars, horizon_scales)[:-1],
        horizon_scales["return_scale"][:-1],
        log_returns.time[1:],
    )


@kernel
def _extract(
    states: Rows,
    pauses: Rows,
    closures: Rows,
    input_states: Rows,
    own_states: Rows,
    row: Float32s,
    returns: Float32s,
    heights: Float32s,
    input_columns: Rows,
    own_columns: Rows,
    horizon_columns: Float32s,
    bar_columns: Rows,
    gains: Float32s,
    mixes: Rows,
    step: int,
    time: Integers,
    local_time: Integers,
    prices: Float64s,
    volume: Float64s,
    inputs: Float64s,
    own: Float64s,
    upcoming: NDArray[np.int32],
    features: Float32s,
    bars: Rows,
    scales: Rows,
) -> None:
    """`returns`, `heights` and the arrays of columns are views of `row`."""
    state, column_state, named = states[0].baseline, states[0].columns, bar_columns[0]
    for n in range(len(time)):
        bar = bars[n]
        bar.time = time[n]
        baseline.scale_bar(state, prices[n], bar)
        if bar.informative and state.bars:
            filled = state.local_time > state.traded_time
            state.waited = max(0, local_time[n] - state.traded_time - step)
            gaps.record_closure(closures, step, state.traded_time, state.waited * filled)
        if state.bars:
            gaps.record_pause(
                pauses, step, state.local_time, max(0, local_time[n] - state.local_time - step)
            )
        state.bars += 1
        state.local_time = local_time[n]
        pause = pause_after(pauses, step, local_time[n], upcoming[n], np.int64(0), local_time[n])

        columns.write_inputs(input_states, inputs[n], input_columns)
        ranks.write_features(own_states, own[n], own_columns)
        if bar.informative:
            state.traded_time = local_time[n]
            height = baseline.update_baseline(state, step, bar)
            columns.write_window(state, bar, height, returns, heights)
            columns.write_closed_bar(state, column_state, step, bar, prices[n], volume[n], named)

        # Through flat bars the last forecast stands, unless a session ends and a gap is to come.
        renewed = bar.informative or bar.height != 0 or bar.change != 0 or pause > 0
        if renewed:
            state.pause = pause or gaps.usual_break(pauses, closures, step, local_time[n])
            advance_calendar(state.calendar, step, local_time[n], state.pause > 0)
            columns.write_coming_bar(state, column_state, step, named)
        baseline.set_scales(state, bar)
        set_horizon_scales(
            state, states[0].later_calendar, pauses, closures, step, upcoming[n], mixes, scales[n]
        )
        if renewed:
            columns.write_horizons(column_state, mixes, scales[n], horizon_columns)
        for i in range(len(row)):
            features[n, i] = row[i] * gains[i]
