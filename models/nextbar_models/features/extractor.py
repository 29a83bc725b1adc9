"""What the networks see of each bar, computed bar by bar from the past alone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nextbar_models.compiled import Float32s, Float64s, Integers, Row, Rows, kernel
from nextbar_models.features import columns
from nextbar_models.features.baseline import FACTS, SCALES, learn_sizes, measure, set_scales
from nextbar_models.features.seasonal_ewma import LEVELS, turn_calendar
from nextbar_models.features.session_gaps import (
    HOUR,
    note_closure,
    note_pause,
    pause_table,
    usual_closure,
    usual_pause,
)
from nextbar_models.series import LogReturns, ModelConfig

_STATE = np.dtype([("scales", SCALES), ("traces", columns.TRACES)], align=True)

# Where each group starts, after the window and the extra inputs.
_TRENDS, _RUNNING, _SURPRISES, _SEASONS, _CLOCK, _END = np.cumsum(
    [
        columns.CANDLE,
        columns.TRENDS,
        columns.RUNNING,
        columns.SURPRISES,
        columns.SEASONS,
        columns.CLOCK,
    ]
).tolist()

# Weight decay holds back a small feature more than a large one. A slow feature takes few distinct
# values in a history and is easily overfitted, so it is made small.
_GAINS = np.ones(_END, np.float32)
_GAINS[_TRENDS:][: 2 * LEVELS] = np.tile([1.6, 1.6, 1.6, 0.4, 0.4], 2)
_GAINS[_RUNNING + LEVELS : _SURPRISES] = np.tile([1.0, 1.0, 1.0, 0.4], 2)
_GAINS[_CLOCK:][:2] = 2.0  # pauses are rare, and matter


def feature_count(config: ModelConfig) -> int:
    return window_columns(config) + int(_END)


def window_columns(config: ModelConfig) -> int:
    """How many leading features are the sliding window and the extra inputs."""
    return columns.PER_LAG * config.window + columns.PER_INPUT * config.inputs


class Features:
    """Describes bars as they come. `memory` is one element of `Features.layout(recipe)`."""

    def __init__(self, config: ModelConfig, memory: Rows | None = None) -> None:
        memory = np.zeros(1, self.layout(config)) if memory is None else memory
        self._config = config
        self._columns = feature_count(config)
        self._state = memory["state"]
        self._pauses = (memory["pauses"][0], memory["closures"][0])
        self._arrays = (memory["latest"][0], memory["input_sizes"][0])

    @staticmethod
    def layout(config: ModelConfig) -> np.dtype[np.void]:
        fields = [
            ("state", _STATE),
            ("input_sizes", "f8", (config.inputs, 2)),
            ("latest", "f4", (feature_count(config),)),
            ("pauses", *pause_table(config.step_seconds)),
            ("closures", *pause_table(max(config.step_seconds, HOUR))),
        ]
        return np.dtype(fields, align=True)

    @property
    def bars_seen(self) -> int:
        return int(self._state["scales"]["bars"][0])

    def advance(self, log_returns: LogReturns) -> tuple[Float32s, Rows]:
        """Features [n, feature_count] and FACTS [n], as known at each bar's close."""
        config = self._config
        if log_returns.inputs.shape[1] != config.inputs:
            raise ValueError(
                f"expected {config.inputs} extra inputs, got {log_returns.inputs.shape[1]}"
            )
        features = np.empty((len(log_returns), self._columns), np.float32)
        facts = np.empty(len(log_returns), FACTS)
        _describe(
            self._state,
            *self._pauses,
            *self._arrays,
            config.step_seconds,
            config.window,
            log_returns.time,
            log_returns.local_time,
            log_returns.prices,
            log_returns.volume,
            log_returns.inputs,
            features,
            facts,
        )
        return features, facts


@dataclass(frozen=True)
class Examples:
    """Row i is what was known at bar i's close, and what bar i + 1 then did."""

    features: Float32s
    """[n - 1, feature_count]"""
    targets: Float32s
    """[n - 1, 2] The next return and height, each divided by its scale."""
    scales: Float64s
    """[n - 1, 2] What turns a forecast of the targets into log units."""
    informative: NDArray[np.bool]
    """[n - 1] False where the next bar had no trading, or only undid a bad tick."""


def examples(config: ModelConfig, log_returns: LogReturns) -> Examples:
    """The nightly model's training set, for any other learner to be given too."""
    features, facts = Features(config).advance(log_returns)
    targets = np.column_stack([facts["scaled_return"], facts["scaled_height"]])
    scales = np.column_stack([facts["return_scale"], facts["height_scale"]])
    return Examples(
        features[:-1], targets[1:].astype(np.float32), scales[:-1], facts["informative"][1:]
    )


@kernel
def _describe(
    states: Rows,
    pauses: Rows,
    closures: Rows,
    latest: Float32s,
    input_sizes: Float64s,
    step: int,
    window: int,
    time: Integers,
    local_time: Integers,
    prices: Float64s,
    volume: Float64s,
    inputs: Float64s,
    features: Float32s,
    facts: Rows,
) -> None:
    state, traces = states[0].scales, states[0].traces
    groups = latest[len(latest) - _END :]
    for n in range(len(time)):
        bar = facts[n]
        bar.time = time[n]
        measure(state, prices[n], bar)
        if bar.informative and state.bars:
            filled = state.local_time > state.traded_time
            state.waited = max(0, local_time[n] - state.traded_time - step)
            note_closure(closures, step, state.traded_time, state.waited * filled)
        _count_bar(state, pauses, step, local_time[n])
        bar.pause_seconds = usual_pause(pauses, step, local_time[n])

        columns.write_inputs(input_sizes, inputs[n], latest[columns.PER_LAG * window :])
        if bar.informative:
            state.traded_time = local_time[n]
            columns.write_window(state, bar, learn_sizes(state, step, bar), window, latest)
            columns.write_candle(state, step, bar, prices[n], volume[n], groups)
            columns.write_trends(state, traces, bar, groups[_TRENDS:])
            columns.write_running(state, groups[_RUNNING:])
            columns.write_surprises(state, traces, step, bar, groups[_SURPRISES:])

        # Through flat bars the last forecast stands, unless a session ends and a gap is to come.
        if bar.informative or bar.height or bar.change or bar.pause_seconds:
            state.pause = bar.pause_seconds or usual_closure(closures, step, local_time[n])
            turn_calendar(state.calendar, step, local_time[n], state.pause > 0)
            columns.write_seasons(state, traces, groups[_SEASONS:])
            columns.write_clock(step, local_time[n], state.waited, state.pause, groups[_CLOCK:])
        set_scales(state, bar)
        for i in range(len(latest)):
            features[n, i] = latest[i]
        for i in range(_END):
            features[n, len(latest) - _END + i] *= _GAINS[i]


@kernel
def _count_bar(state: Row, pauses: Rows, step: int, local_time: int) -> None:
    if state.bars:
        note_pause(pauses, step, state.local_time, max(0, local_time - state.local_time - step))
    state.bars += 1
    state.local_time = local_time
