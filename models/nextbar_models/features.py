"""What the networks see of each bar, and the scales in which they forecast the next.

Every feature is a ratio to a running size, near zero on average and of order one, so one set
of defaults serves any market. All is computed bar by bar, from the past alone.
"""

import math
from dataclasses import dataclass

import numpy as np

from nextbar_models.compiled import Doubles, Floats, Integers, Row, Rows, clip, kernel
from nextbar_models.pauses import DAY, note_pause, pause_table, usual_pause
from nextbar_models.series import CLOSE, HIGH, LOW, OPEN, Moves, Recipe
from nextbar_models.sizes import (
    CALENDAR,
    FACTORS,
    FASTEST,
    LEVELS,
    MIDDLE,
    SIZE,
    SLOW,
    SLOWEST,
    SPANS,
    factor,
    observe,
    season,
    turn_calendar,
)

FACTS = np.dtype(
    [
        # The bar that has just closed; scaled by what was expected of it.
        ("time", "i8"),
        ("gap", "f8"),
        ("change", "f8"),
        ("height", "f8"),
        ("scaled_return", "f8"),
        ("scaled_height", "f8"),
        # What is known of the next one.
        ("return_scale", "f8"),
        ("height_scale", "f8"),
        ("long_run_height", "f8"),
        ("naive_spread", "f8"),
        ("naive_height", "f8"),
        ("pause_seconds", "i8"),
    ],
    align=True,
)

_STATE = np.dtype(
    [
        ("bars", "i8"),
        ("local_time", "i8"),
        ("return_scale", "f8"),
        ("height_scale", "f8"),
        ("naive_spread", "f8"),
        ("naive_height", "f8"),
        ("ranged", "f8"),  # the share of recent moving bars that had any height
        ("trends", "f8", LEVELS),
        ("calendar", CALENDAR),
        ("height", SIZE),
        ("change", SIZE),
        ("volume", SIZE),
    ],
    align=True,
)

_PER_INPUT = 3
_CANDLE, _LEVELS, _SEASONS, _CLOCK = 7, 4 * LEVELS - 2, 2 * FACTORS + 1, 4
_LEVEL_SHARES = np.array([0.3, 0.25, 0.2, 0.15, 0.1])
# How far each seasonal factor of returns is trusted over that of heights, which is less noisy
# but blind to gaps: within a session, then at its opening.
_OWN_SEASON = np.array([[0.5, 0.2, 0.1, 0.1], [1.0, 0.2, 0.5, 0.3]])
_NAIVE_SPAN = 22
_LARGEST_SCALED = 30.0
_LARGEST_MOVE = 50.0


def feature_count(recipe: Recipe) -> int:
    return window_columns(recipe) + _CANDLE + _LEVELS + _SEASONS + _CLOCK


def window_columns(recipe: Recipe) -> int:
    """How many leading features are the sliding window and the extra inputs."""
    return 2 * recipe.window + _PER_INPUT * recipe.inputs


class Features:
    """Describes bars as they come. `memory` is one element of `Features.layout(recipe)`."""

    def __init__(self, recipe: Recipe, memory: Rows | None = None) -> None:
        memory = np.zeros(1, self.layout(recipe)) if memory is None else memory
        self._recipe = recipe
        self._columns = feature_count(recipe)
        self._state = memory["state"]
        self._arrays = (memory["pauses"][0], memory["latest"][0], memory["input_sizes"][0])

    @staticmethod
    def layout(recipe: Recipe) -> np.dtype[np.void]:
        fields = [
            ("state", _STATE),
            ("input_sizes", "f8", (recipe.inputs, 2)),
            ("latest", "f4", (feature_count(recipe),)),
            ("pauses", *pause_table(recipe.step_seconds)),
        ]
        return np.dtype(fields, align=True)

    @property
    def bars_seen(self) -> int:
        return int(self._state["bars"][0])

    def advance(self, moves: Moves) -> tuple[Floats, Rows]:
        """Features [n, feature_count] and FACTS [n], as known at each bar's close."""
        recipe = self._recipe
        if moves.inputs.shape[1] != recipe.inputs:
            raise ValueError(f"expected {recipe.inputs} extra inputs, got {moves.inputs.shape[1]}")
        features = np.empty((len(moves), self._columns), np.float32)
        facts = np.empty(len(moves), FACTS)
        _describe(
            self._state,
            *self._arrays,
            recipe.step_seconds,
            recipe.window,
            moves.time,
            moves.local_time,
            moves.prices,
            moves.volume,
            moves.inputs,
            features,
            facts,
        )
        return features, facts


@dataclass(frozen=True)
class Examples:
    """Row i is what was known at bar i's close, and what bar i + 1 then did."""

    features: Floats
    """[n - 1, feature_count]"""
    targets: Floats
    """[n - 1, 2] The next return and height, each divided by its scale."""
    scales: Doubles
    """[n - 1, 2] What turns a forecast of the targets into log units."""


def examples(recipe: Recipe, moves: Moves) -> Examples:
    """The nightly model's training set, for any other learner to be given too."""
    features, facts = Features(recipe).advance(moves)
    targets = np.column_stack([facts["scaled_return"], facts["scaled_height"]])
    scales = np.column_stack([facts["return_scale"], facts["height_scale"]])
    return Examples(features[:-1], targets[1:].astype(np.float32), scales[:-1])


@kernel
def _describe(
    states: Rows,
    pauses: Rows,
    latest: Floats,
    input_sizes: Doubles,
    step: int,
    window: int,
    time: Integers,
    local_time: Integers,
    prices: Doubles,
    volume: Doubles,
    inputs: Doubles,
    features: Floats,
    facts: Rows,
) -> None:
    state = states[0]
    candle_at = 2 * window + _PER_INPUT * inputs.shape[1]
    levels_at, seasons_at = candle_at + _CANDLE, candle_at + _CANDLE + _LEVELS
    for n in range(len(time)):
        bar = facts[n]
        bar.time = time[n]
        _measure(state, prices[n], bar)
        waited = max(0, local_time[n] - state.local_time - step) if state.bars else 0
        if state.bars:
            note_pause(pauses, step, state.local_time, waited)
        state.bars += 1
        state.local_time = local_time[n]
        bar.pause_seconds = usual_pause(pauses, step, local_time[n])

        _write_candle(state, step, bar, prices[n], volume[n], latest[candle_at:])
        height = observe(state.height, state.calendar, step, _reach(state, bar))
        observe(state.change, state.calendar, step, abs(bar.change))
        _slide(latest[:window], _soften(bar.scaled_return) / 1.2)
        _slide(latest[window : 2 * window], _log_ratio(height, state.height.levels[MIDDLE]))
        _write_inputs(input_sizes, inputs[n], latest[2 * window :])
        _write_levels(state, bar, latest[levels_at:])

        turn_calendar(state.calendar, step, local_time[n], bar.pause_seconds > 0)
        _write_seasons(state, latest[seasons_at:])
        _write_clock(step, local_time[n], waited, bar.pause_seconds, latest[-_CLOCK:])
        _set_scales(state, bar)
        for i in range(len(latest)):
            features[n, i] = latest[i]


@kernel
def _measure(state: Row, prices: Doubles, bar: Row) -> None:
    bar.gap, bar.change = _sane(prices[OPEN]), _sane(prices[CLOSE])
    bar.height = abs(_sane(prices[HIGH] - prices[LOW]))
    bar.scaled_return, bar.scaled_height = 0.0, 1.0
    if state.bars:
        bar.scaled_return = clip(bar.change / state.return_scale, -_LARGEST_SCALED, _LARGEST_SCALED)
        bar.scaled_height = min(bar.height / state.height_scale, _LARGEST_SCALED)


@kernel
def _reach(state: Row, bar: Row) -> float:
    """The height; or the return's size where most bars have none, as in a file of closes."""
    if bar.height or bar.change:
        state.ranged += ((bar.height > 0) - state.ranged) / min(state.bars, _NAIVE_SPAN)
    return float(bar.height or abs(bar.change) * (state.ranged < 0.5))


@kernel
def _set_scales(state: Row, bar: Row) -> None:
    """A first guess at the next bar's sizes, which the networks then correct.

    Heights measure volatility with far less noise than returns do, so they lead both scales.
    """
    heights, changes = state.height.levels, state.change.levels
    level = 0.0
    for k in range(LEVELS):
        level += _LEVEL_SHARES[k] * heights[k]
    height_season = season(state.height, state.calendar)
    return_season = 1.0
    for k in range(FACTORS):
        by_height, by_return = (
            factor(state.height, state.calendar, k),
            factor(state.change, state.calendar, k),
        )
        own = _OWN_SEASON[min(bar.pause_seconds, 1), k]
        return_season *= own * by_return + (1 - own) * by_height
    per_height = 0.3 * changes[SLOW] / heights[SLOW] + 0.7 * changes[SLOWEST] / heights[SLOWEST]
    bar.height_scale = state.height_scale = (
        0.9 * level * height_season * clip(2 * state.ranged, 0.01, 1.0)
    )
    bar.return_scale = state.return_scale = level * per_height * return_season
    bar.long_run_height = heights[SLOWEST]

    span = min(state.bars, _NAIVE_SPAN)
    state.naive_spread += (abs(bar.change) - state.naive_spread) / span
    state.naive_height += (bar.height - state.naive_height) / span
    bar.naive_spread, bar.naive_height = state.naive_spread, state.naive_height


@kernel
def _write_candle(
    state: Row, step: int, bar: Row, prices: Doubles, volume: float, out: Floats
) -> None:
    """The newest bar in detail: its gap, its body, where it closed, and its volume."""
    out[0] = _soften(bar.gap / state.return_scale) if state.bars > 1 else 0.0
    out[1] = abs(_soften(bar.scaled_return)) - 0.9
    out[2] = _log_ratio(bar.scaled_height + 0.1, 1.1)
    out[3] = out[4] = out[5] = out[6] = 0
    if bar.height > 0:
        out[3] = clip(3 * (bar.change - _sane(prices[LOW])) / bar.height - 1.5, -1.5, 1.5)
        out[4] = min(3 * abs(bar.change - bar.gap) / bar.height - 1.4, 1.6)
    if 0 < volume < 1e30:
        traded = observe(state.volume, state.calendar, step, volume)
        out[5] = _log_ratio(traded, state.volume.levels[MIDDLE])
        out[6] = _log_ratio(traded, state.volume.levels[FASTEST])


@kernel
def _write_inputs(sizes: Doubles, changes: Doubles, out: Floats) -> None:
    """Each extra series' change, the one before, and its size. A missing change reads as zero."""
    for k in range(len(changes)):
        at = _PER_INPUT * k
        out[at + 1] = out[at]
        out[at] = out[at + 2] = 0
        change, count, usual = _sane(changes[k]), sizes[k, 0] + 1, sizes[k, 1]
        if change != 0:
            size = min(abs(change), 6 * usual) if count > 5 else abs(change)
            usual += (size - usual) / min(count, 50.0)
            sizes[k, 0], sizes[k, 1] = count, usual
            out[at] = _soften(change / usual) / 1.2
            out[at + 2] = abs(out[at]) - 0.75


@kernel
def _write_levels(state: Row, bar: Row, out: Floats) -> None:
    """Over each span: the trend, and how heights, returns and volumes have been running."""
    heights, changes, volumes = state.height.levels, state.change.levels, state.volume.levels
    for k in range(LEVELS):
        state.trends[k] += (_soften(bar.scaled_return) - state.trends[k]) / SPANS[k]
        out[k] = state.trends[k] * math.sqrt(SPANS[k])
        out[LEVELS + k] = _log_ratio(changes[k] * heights[SLOW], heights[k] * changes[SLOW])
    out[LEVELS + SLOW] = _log_ratio(state.naive_height, heights[MIDDLE])
    for k in range(LEVELS - 1):
        out[2 * LEVELS + k] = 2 * _log_ratio(heights[k], heights[k + 1])
        out[3 * LEVELS - 1 + k] = 2 * _log_ratio(volumes[k], volumes[k + 1])


@kernel
def _write_seasons(state: Row, out: Floats) -> None:
    for k in range(FACTORS):
        out[k] = _log_ratio(factor(state.height, state.calendar, k), 1.0)
        out[FACTORS + k] = _log_ratio(factor(state.change, state.calendar, k), 1.0)
    out[2 * FACTORS] = _log_ratio(season(state.volume, state.calendar), 1.0) / 2


@kernel
def _write_clock(step: int, local_time: int, waited: int, pause: int, out: Floats) -> None:
    angle = 2 * math.pi * (local_time % DAY) / DAY
    out[0], out[1] = math.sin(angle), math.cos(angle) if step < DAY else 0.0
    out[2], out[3] = _log_ratio(waited + step, step) / 2, _log_ratio(pause + step, step) / 2


@kernel
def _slide(window: Floats, newest: float) -> None:
    for age in range(len(window) - 1, 0, -1):
        window[age] = window[age - 1]
    window[0] = newest


@kernel
def _soften(scaled: float) -> float:
    """Nearly the identity for usual moves; never beyond ±5."""
    return scaled / math.sqrt(1 + scaled * scaled / 25)


@kernel
def _log_ratio(above: float, below: float) -> float:
    """Twice the logarithm, which brings typical ratios to order one; 0 if either is unknown."""
    if above <= 0 or below <= 0:
        return 0.0
    return 2 * math.log(np.float32(clip(above / below, 0.05, 20.0)))


@kernel
def _sane(move: float) -> float:
    return move if abs(move) < _LARGEST_MOVE else 0.0
