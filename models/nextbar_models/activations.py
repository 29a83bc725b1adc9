"""Activation functions, their slopes and their inverses.

Kernels take a layer's values for a whole batch as one flat array, unit after unit.
"""

import math
from enum import IntEnum

import numpy as np
from numpy import float32 as f32

from nextbar_models.compiled import Float32s, Row, clip, kernel, vector_kernel

_EDGE = 1 - 1e-6  # keeps the inverse of a saturated target finite


class Activation(IntEnum):
    LINEAR = 0
    TANH = 1
    """tanh(βs)"""
    SIGMOID = 2
    RELU = 3
    SOFTMAX = 4


@vector_kernel
def tanh(s: np.float32) -> np.float32:
    """Lambert's continued fraction cut at 9/8: within 1e-5 of tanh, and it vectorises."""
    s = min(max(s, f32(-6.3)), f32(6.3))
    z = s * s
    above = (((z + f32(990)) * z + f32(135135)) * z + f32(4729725)) * z + f32(34459425)
    below = (((f32(45) * z + f32(13860)) * z + f32(945945)) * z + f32(16216200)) * z + f32(34459425)
    return min(max(s * above / below, f32(-1)), f32(1))


@vector_kernel
def activate(layer: Row, sums: Float32s, signals: Float32s) -> None:
    """y = f(s). The two arrays must not overlap, or the loops lose their vector form."""
    beta = layer.beta
    if layer.activation == Activation.TANH:
        for i in range(len(sums)):
            signals[i] = tanh(beta * sums[i])
    elif layer.activation == Activation.SIGMOID:
        for i in range(len(sums)):
            signals[i] = f32(0.5) + f32(0.5) * tanh(f32(0.5) * sums[i])
    elif layer.activation == Activation.SOFTMAX:
        _softmax(sums, signals, len(sums) // layer.outputs)
    else:
        floor = f32(0 if layer.activation == Activation.RELU else -np.inf)
        for i in range(len(sums)):
            signals[i] = floor if sums[i] < floor else sums[i]


@vector_kernel
def times_slope(layer: Row, signals: Float32s, deltas: Float32s) -> None:
    """Turn ∂E/∂y into ∂E/∂s in place, with f'(s) written in terms of y."""
    beta = layer.beta
    if layer.activation == Activation.TANH:
        for i in range(len(deltas)):
            deltas[i] *= beta * (f32(1) - signals[i] * signals[i])
    elif layer.activation == Activation.SIGMOID:
        for i in range(len(deltas)):
            deltas[i] *= signals[i] * (f32(1) - signals[i])
    elif layer.activation == Activation.RELU:
        for i in range(len(deltas)):
            deltas[i] *= f32(signals[i] > 0)
    elif layer.activation == Activation.SOFTMAX:
        _times_softmax_slope(signals, deltas, len(deltas) // layer.outputs)


@kernel
def invert(layer: Row, signal: float) -> float:
    """The sum s* for which a tanh, sigmoid or linear neuron gives `signal`."""
    if layer.activation == Activation.TANH:
        return _atanh(signal) / float(layer.beta)
    if layer.activation == Activation.SIGMOID:
        return 2 * _atanh(2 * signal - 1)
    return signal


@kernel
def within_range(layer: Row, signal: float) -> float:
    """The nearest signal that a tanh, sigmoid or linear neuron can give."""
    if layer.activation == Activation.TANH:
        return clip(signal, -_EDGE, _EDGE)
    if layer.activation == Activation.SIGMOID:
        return clip(signal, 1 - _EDGE, _EDGE)
    return signal


@kernel
def _atanh(signal: float) -> float:
    signal = clip(signal, -_EDGE, _EDGE)
    return 0.5 * math.log((1 + signal) / (1 - signal))


@kernel
def _softmax(sums: Float32s, signals: Float32s, batch: int) -> None:
    for example in range(batch):
        largest, total = sums[example], f32(0)
        for i in range(example, len(sums), batch):
            largest = max(largest, sums[i])
        for i in range(example, len(sums), batch):
            signals[i] = math.exp(sums[i] - largest)
            total += signals[i]
        for i in range(example, len(sums), batch):
            signals[i] /= total


@kernel
def _times_softmax_slope(signals: Float32s, deltas: Float32s, batch: int) -> None:
    for example in range(batch):
        mean = f32(0)
        for i in range(example, len(deltas), batch):
            mean += signals[i] * deltas[i]
        for i in range(example, len(deltas), batch):
            deltas[i] = signals[i] * (deltas[i] - mean)
