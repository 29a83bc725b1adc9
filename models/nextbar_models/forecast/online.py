"""The online model: a tanh network that takes one step of the fast method on every bar."""

import math
from functools import cache

import numpy as np

from nextbar_models.compiled import Float32s, Row, Rows, clip, kernel, struct
from nextbar_models.config import ModelConfig
from nextbar_models.evaluation import feasibility
from nextbar_models.evaluation.feasibility import FEASIBILITY_TEST, MEMORY_BARS, Verdicts
from nextbar_models.features.columns import window_columns
from nextbar_models.nn.fast import DRAWS, SIGNALS, SUMS, correct, draw, shrinking_step
from nextbar_models.nn.network import Activation, Perceptron, forward, outputs_of

WIDTH = 16

ONLINE_PREDICTION = struct(
    scaled_return="f8",
    log_height="f8",  # relative to the height's scale
    return_feasible="?",
    height_feasible="?",
)

_STATE = struct(
    bars="i8",
    ranged_bars="i8",
    key="i8",
    height_floor="f8",  # added before the logarithm, as a height can be zero
    height_centre="f8",
    mean_log_height="f8",
    target=("f4", 2),
    returns=FEASIBILITY_TEST,
    height=FEASIBILITY_TEST,
)

_RETURN_GAIN, _HEIGHT_GAIN = 0.25, 0.5  # from a target to the sum that an output should receive
_LARGEST_RETURN, _LARGEST_LOG = 4.0, 2.5
_PATIENCE, _LEAST_STEP = 2.0, 0.015
_UNSCORED_BARS = 50  # the first steps are large, and say nothing of what can be learned


class OnlineModel:
    """Predicts each bar's return and height, and tests whether either is feasible.

    `memory` is one element of `OnlineModel.layout(config, width)`, zeroed if new.
    """

    def __init__(self, config: ModelConfig, memory: Rows | None = None, width: int = WIDTH) -> None:
        memory = np.zeros(1, self.layout(config, width)) if memory is None else memory
        network = _initial_network(window_columns(config), width, config.seed)
        self._state = memory["state"]
        self._arrays = (network.layers, memory["weights"][0], memory["scratch"][0])
        if not self._state["bars"][0]:
            memory["weights"] = network.weights
            self._state["key"] = np.random.default_rng(config.seed).integers(2**32)

    @staticmethod
    def layout(config: ModelConfig, width: int = WIDTH) -> np.dtype[np.void]:
        network = _initial_network(window_columns(config), width, config.seed)
        return struct(
            state=_STATE,
            weights=("f4", network.weights.shape),
            scratch=("f4", (4, network.units)),  # keeps the last forward pass until it is scored
        )

    def advance(self, features: Float32s, bars: Rows) -> Rows:
        """For each bar: score, learn, and predict the next. Gives ONLINE_PREDICTION[n]."""
        predictions = np.empty(len(bars), ONLINE_PREDICTION)
        _advance(self._state, *self._arrays, features, bars, predictions)
        return predictions

    def verdicts(self) -> Verdicts:
        return Verdicts(
            feasibility.verdict(self._state["returns"][0]),
            feasibility.verdict(self._state["height"][0]),
        )


@cache
def _initial_network(inputs: int, width: int, seed: int) -> Perceptron:
    network = Perceptron((inputs, width, 2), output=Activation.TANH, seed=seed)
    network.matrices()[0][:] *= 0.5
    network.matrices()[1][:] = 0  # starts as the naive forecast
    return network


@kernel
def _advance(
    states: Rows,
    layers: Rows,
    weights: Float32s,
    scratch: Float32s,
    features: Float32s,
    bars: Rows,
    predictions: Rows,
) -> None:
    state, outputs = states[0], outputs_of(layers[-1], scratch[SUMS])
    for n in range(len(bars)):
        bar, prediction = bars[n], predictions[n]
        if state.bars and bar.informative:
            _score(state, bar, outputs[0] / _RETURN_GAIN, outputs[1] / _HEIGHT_GAIN)
            draw(state.key, state.bars, scratch[DRAWS])
            step = shrinking_step(state.bars, _PATIENCE, _LEAST_STEP)
            correct(layers, weights, state.target[:], step, scratch, scratch[DRAWS], weights)
        state.bars += bar.informative
        state.height_floor = 0.1 * bar.long_run_height
        state.height_centre = math.log(bar.range_scale + state.height_floor)
        forward(layers, weights, features[n], scratch[SUMS], scratch[SIGNALS])
        prediction.scaled_return = outputs[0] / _RETURN_GAIN
        prediction.log_height = outputs[1] / _HEIGHT_GAIN
        prediction.return_feasible = state.returns.feasible
        prediction.height_feasible = state.height.feasible


@kernel
def _score(state: Row, bar: Row, predicted_return: float, predicted_height: float) -> None:
    """Test the last prediction against the naive one, and set the target to learn."""
    change = clip(bar.scaled_return, -_LARGEST_RETURN, _LARGEST_RETURN)
    log_height = math.log(bar.height + state.height_floor)
    residual = clip(log_height - state.height_centre, -_LARGEST_LOG, _LARGEST_LOG)
    naive_residual = clip(log_height - state.mean_log_height, -_LARGEST_LOG, _LARGEST_LOG)
    if state.bars > _UNSCORED_BARS:
        feasibility.update_test(state.returns, predicted_return, change)
        if bar.height > 0 and state.ranged_bars:
            predicted = state.height_centre + predicted_height - state.mean_log_height
            feasibility.update_test(
                state.height, clip(predicted, -_LARGEST_LOG, _LARGEST_LOG), naive_residual
            )
    if bar.height > 0:
        state.ranged_bars += 1
        span = min(state.ranged_bars, MEMORY_BARS)
        state.mean_log_height += (log_height - state.mean_log_height) / span
    else:
        residual = 0.0  # a bar of one price says nothing of the height of one with more
    state.target[0] = math.tanh(_RETURN_GAIN * change)
    state.target[1] = math.tanh(_HEIGHT_GAIN * residual)
