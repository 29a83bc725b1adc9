"""Backpropagation: the deltas δ = ∂E/∂s, and from them the gradient of a batch.

    output layer   δ_j = ∂E/∂y_j · f'(s_j)
    hidden layer   δ_i = f'(s_i) · Σ_j w_ij δ_j
    gradient       ∂E/∂w_ij = y_i δ_j

A batch lies in the buffers as [units, batch], so the bias is one more row of a matrix product.
"""

from typing import Any, NamedTuple

import numpy as np

from nextbar_models.compiled import (
    Float32s,
    Integers,
    Row,
    Rows,
    aligned_zeros,
    counted_kernel,
    inlined,
    view,
)
from nextbar_models.nn.losses import Loss, loss_slopes
from nextbar_models.nn.matmul import multiply, transpose
from nextbar_models.nn.network import Perceptron, activate, matrix_of, times_slope


class Workspace(NamedTuple):
    """Buffers that every batch reuses."""

    signals: Float32s
    deltas: Float32s
    transposed: Float32s
    """Room for one layer's values as [batch, units]."""
    targets: Float32s
    gradient: Float32s
    in_order: Integers
    """0, 1, 2 and so on, for every unit of a layer."""

    @classmethod
    def of(cls, network: Perceptron, batch: int) -> "Workspace":
        signals, deltas, transposed, targets = (network.buffer(batch) for _ in range(4))
        gradient, in_order = aligned_zeros(len(network.weights)), np.arange(network.units)
        return cls(signals, deltas, transposed, targets, gradient, in_order)


@inlined
def find_gradient(
    layers: Rows,
    weights: Float32s,
    loss: int,
    levels: Float32s,
    inputs: Float32s,
    targets: Float32s,
    chosen: Integers,
    work: Workspace,
) -> None:
    """Leave in `work.gradient` the gradient summed over the chosen examples."""
    batch = len(chosen)
    wanted = view(work.targets, 0, (targets.shape[1], batch))
    transpose(targets, chosen, wanted)
    forward_batch(layers, weights, inputs, chosen, work)
    output_deltas(layers[-1], loss, levels, work.signals, wanted, work.deltas)
    backward_batch(layers, weights, batch, work)


@inlined
def forward_batch(
    layers: Rows, weights: Float32s, inputs: Float32s, chosen: Integers, work: Workspace
) -> None:
    """Run the chosen examples forward. Columns beyond the network's inputs are not read."""
    transpose(inputs, chosen, view(work.signals, 0, (layers[0].inputs, len(chosen))))
    for layer in layers:
        _forward(layer, weights, work.signals, work.deltas, len(chosen))


@inlined
def backward_batch(layers: Rows, weights: Float32s, batch: int, work: Workspace) -> None:
    """From the last layer's deltas to `work.gradient`."""
    for depth in range(len(layers) - 1, -1, -1):
        layer = layers[depth]
        deltas = block(work.deltas, layer.outputs_at, layer.outputs, batch)
        signals = block(work.signals, layer.inputs_at, layer.inputs + 1, batch)
        transposed = view(work.transposed, 0, (batch, layer.outputs))
        transpose(deltas, work.in_order, transposed)
        multiply(signals, transposed, matrix_of(layer, work.gradient), np.False_)
        if depth:
            earlier = block(work.deltas, layer.inputs_at, layer.inputs, batch)
            multiply(matrix_of(layer, weights), deltas, earlier, np.False_)
            through_activation(layers[depth - 1], work.signals, work.deltas, batch)


@inlined
def output_deltas(
    layer: Row, loss: int, levels: Float32s, signals: Float32s, targets: Float32s, deltas: Float32s
) -> None:
    """δ of the last layer, for targets [columns, batch]."""
    batch = targets.shape[1]
    outputs = block(signals, layer.outputs_at, layer.outputs, batch)
    slopes = block(deltas, layer.outputs_at, layer.outputs, batch)
    loss_slopes(loss, levels, outputs, targets, slopes)
    if loss != Loss.CROSS_ENTROPY:
        through_activation(layer, signals, deltas, batch)


@inlined
def through_activation(layer: Row, signals: Float32s, deltas: Float32s, batch: int) -> None:
    """Multiply what has come back to the layer's outputs by f'(s)."""
    times_slope(layer, _outputs(layer, signals, batch), _outputs(layer, deltas, batch))


@inlined
def _forward(layer: Row, weights: Float32s, signals: Float32s, sums: Float32s, batch: int) -> None:
    incoming = block(signals, layer.inputs_at, layer.inputs + 1, batch)
    for example in range(batch):
        incoming[layer.inputs, example] = 1
    weighted = block(sums, layer.outputs_at, layer.outputs, batch)
    multiply(matrix_of(layer, weights), incoming, weighted, np.True_)
    activate(layer, _outputs(layer, sums, batch), _outputs(layer, signals, batch))


@counted_kernel
def block(buffer: Float32s, first_unit: int, units: int, batch: int) -> Any:
    """The values of so many units, as [units, batch]."""
    return view(buffer, first_unit * batch, (units, batch))


@counted_kernel
def _outputs(layer: Row, buffer: Float32s, batch: int) -> Any:
    return view(buffer, layer.outputs_at * batch, (layer.outputs * batch,))
