"""A multilayer perceptron of any depth and width, and its activation functions.

All weights lie in one flat float32 array: for each layer a matrix of (inputs + 1) rows by
outputs columns, whose last row is the bias. Signals, sums and deltas lie in flat buffers of one
shared layout: layer after layer, unit after unit, with a constant 1 after each layer's units.
Activations take a layer's values for a whole batch as one flat array.
"""

import math
from collections.abc import Sequence
from enum import IntEnum
from itertools import pairwise
from typing import Any

import numpy as np
from numpy import float32 as f32
from numpy.typing import ArrayLike

from nextbar_models.compiled import (
    Float32s,
    Row,
    Rows,
    aligned_zeros,
    clip,
    counted_kernel,
    dense,
    kernel,
    struct,
    vector_kernel,
    view,
)

_EDGE = 1 - 1e-6  # keeps the inverse of a saturated target finite


class Activation(IntEnum):
    """A neuron's activation function, y = f(s)."""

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


LAYER = struct(
    inputs="i8",
    outputs="i8",
    weights_at="i8",
    inputs_at="i8",
    outputs_at="i8",
    activation="i4",
    beta="f4",
)
_NARROW = 8  # fewer outputs than this do not fill a vector register


class Perceptron:
    """A network with `sizes` = (inputs, *hidden widths, outputs) and seeded random weights."""

    def __init__(
        self,
        sizes: Sequence[int],
        *,
        hidden: Activation = Activation.TANH,
        output: Activation = Activation.LINEAR,
        beta: float = 1.0,
        seed: int | np.random.Generator = 0,
    ) -> None:
        if len(sizes) < 2 or min(sizes) < 1:
            raise ValueError(f"sizes must be two or more positive widths, not {tuple(sizes)}")
        if not beta > 0:
            raise ValueError(f"beta must be positive, not {beta}")
        self.sizes = tuple(sizes)
        self.hidden, self.output = hidden, output
        self.layers = _lay_out(self.sizes, hidden, output, beta)
        self.units = sum(self.sizes) + len(self.sizes)
        self.weights = aligned_zeros(sum((n + 1) * m for n, m in pairwise(sizes)))
        random = np.random.default_rng(seed)
        for matrix in self.matrices():
            matrix[:-1] = random.normal(0, (len(matrix) - 1) ** -0.5, matrix[:-1].shape)

    def matrices(self) -> list[Float32s]:
        """Each layer's weights as a view [inputs + 1, outputs]; the last row is the bias."""
        parts = np.split(self.weights, self.layers["weights_at"][1:])
        return [part.reshape(-1, width) for part, width in zip(parts, self.sizes[1:], strict=True)]

    def buffer(self, batch: int = 1) -> Float32s:
        """Room for one value of every unit, for each example of a batch."""
        return aligned_zeros(self.units * batch)

    def predict(self, inputs: ArrayLike) -> Float32s:
        """Outputs [examples, outputs] for inputs [examples, inputs]."""
        return self.predict_mean(self.weights[None], table(inputs, self.sizes[0], "inputs"))

    def predict_mean(self, members: Float32s, inputs: Float32s) -> Float32s:
        """The mean output of networks of this shape whose weights are the rows of `members`."""
        outputs = np.zeros((len(inputs), self.sizes[-1]), np.float32)
        sums, signals = np.empty(self.units, np.float32), np.empty(self.units, np.float32)
        _add_mean_outputs(self.layers, members, inputs, sums, signals, outputs)
        return outputs


def table(values: ArrayLike, columns: int, name: str) -> Float32s:
    """`values` as float32 [examples, columns]. A single column may come as a flat sequence."""
    array = dense(values, np.float32)
    if array.ndim == 1 and columns == 1:
        array = array.reshape(-1, 1)
    if array.ndim != 2 or array.shape[1] != columns:
        raise ValueError(f"{name} must have the shape (examples, {columns}), not {array.shape}")
    return array


def _lay_out(sizes: tuple[int, ...], hidden: Activation, output: Activation, beta: float) -> Rows:
    layers, weights_at, inputs_at = [], 0, 0
    for depth, (inputs, outputs) in enumerate(pairwise(sizes), start=2):
        activation = output if depth == len(sizes) else hidden
        outputs_at = inputs_at + inputs + 1
        layers.append((inputs, outputs, weights_at, inputs_at, outputs_at, activation, beta))
        weights_at, inputs_at = weights_at + (inputs + 1) * outputs, outputs_at
    return np.array(layers, LAYER)


@counted_kernel
def matrix_of(layer: Row, weights: Float32s) -> Any:
    """The layer's weights, [inputs + 1, outputs]."""
    return view(weights, layer.weights_at, (layer.inputs + 1, layer.outputs))


@counted_kernel
def inputs_of(layer: Row, buffer: Float32s) -> Any:
    """One example's values at the layer's inputs, the constant included."""
    return view(buffer, layer.inputs_at, (layer.inputs + 1,))


@counted_kernel
def outputs_of(layer: Row, buffer: Float32s) -> Any:
    """One example's values at the layer's outputs."""
    return view(buffer, layer.outputs_at, (layer.outputs,))


@vector_kernel
def forward(
    layers: Rows, weights: Float32s, example: Float32s, sums: Float32s, signals: Float32s
) -> None:
    """Run one example through the network, leaving every s in `sums` and y in `signals`.

    No BLAS here: its rounding depends on the size of the batch, and a forecast must not.
    """
    for i in range(layers[0].inputs):
        signals[i] = example[i]
    for layer in layers:
        signals[layer.outputs_at - 1] = 1
        weighted_sums(inputs_of(layer, signals), matrix_of(layer, weights), outputs_of(layer, sums))
        activate(layer, outputs_of(layer, sums), outputs_of(layer, signals))


@vector_kernel
def weighted_sums(y: Float32s, w: Float32s, s: Float32s) -> None:
    """s_j = Σ_i y_i w_ij, four rows at a time so that s is stored a quarter as often."""
    if len(s) < _NARROW:
        for j in range(len(s)):
            total = np.float32(0)
            for i in range(len(y)):
                total += y[i] * w[i, j]
            s[j] = total
        return
    for j in range(len(s)):
        s[j] = 0
    for block in range(len(y) // 4):
        i = 4 * block
        a, b, c, d = y[i], y[i + 1], y[i + 2], y[i + 3]
        for j in range(len(s)):
            s[j] += a * w[i, j] + b * w[i + 1, j] + c * w[i + 2, j] + d * w[i + 3, j]
    for i in range(len(y) // 4 * 4, len(y)):
        a = y[i]
        for j in range(len(s)):
            s[j] += a * w[i, j]


@vector_kernel
def add_outer(w: Float32s, y: Float32s, change: Float32s, scale: np.float32) -> None:
    """w_ij += scale · y_i · change_j: how every per-example method moves a layer."""
    for i in range(len(y)):
        signal = scale * y[i]
        for j in range(len(change)):
            w[i, j] += signal * change[j]


@kernel
def _add_mean_outputs(
    layers: Rows,
    members: Float32s,
    inputs: Float32s,
    sums: Float32s,
    signals: Float32s,
    means: Float32s,
) -> None:
    outputs, share = outputs_of(layers[-1], signals), np.float32(1 / len(members))
    for member in range(len(members)):
        for example in range(len(inputs)):
            forward(layers, members[member], inputs[example], sums, signals)
            for j in range(len(outputs)):
                means[example, j] += share * outputs[j]
