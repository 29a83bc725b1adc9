"""The fast method in its stable form: no gradient of a loss, but errors shared out at random.

For one example, from the last layer to the first, with r drawn at random for every neuron:

1. Each output should have received s* = f⁻¹(target). It lacks Δ = step · (s* - s).
2. The layer before moves its signals to deliver a random part of Δ, less where they saturate.
   In a wide layer only one group of neurons moves, picked at random.
3. The weights deliver the rest, in shares proportional to r·y²: Δw = Δ · r·y / Σ r·y².
4. What the moved signals lack in their own sums is the Δ of the layer before.

With a step of 1 the network then reproduces the example exactly.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy import float32 as f32

from nextbar_models.activations import activate, invert, times_slope
from nextbar_models.compiled import (
    Float32s,
    Integers,
    Row,
    Rows,
    counted_kernel,
    kernel,
    vector_kernel,
    view,
)
from nextbar_models.network import (
    Perceptron,
    add_outer,
    entering,
    forward,
    leaving,
    matrix_of,
    weigh,
)
from nextbar_models.shares import LACKS, SIGNALS, SUMS, Run, SharingTrainer, close_batch

_Group: TypeAlias = tuple[int, int]  # a first neuron, and how many
_GROUP = 32  # neurons that move at once: more would cost time and teach little more
_DAMPING = 0.1  # a layer with tiny outgoing weights is not asked for a huge move


class Fast(SharingTrainer):
    """The step shrinks from 1 as 1 / (1 + iterations / patience), down to `step`.

    With `batch` above 1, the changes that so many examples ask for are averaged. With `entropy`,
    every share is drawn from the operating system, and `seed` only shuffles the examples.
    """

    def __init__(
        self,
        network: Perceptron,
        *,
        step: float = 0.02,
        patience: float = 30.0,
        batch: int = 1,
        seed: int | np.random.Generator = 0,
        entropy: bool = False,
    ) -> None:
        if not patience > 0:
            raise ValueError(f"patience must be positive, not {patience}")
        super().__init__(network, network.units, batch, seed, entropy)
        self.step, self.patience = step, patience

    def _share(self, inputs: Float32s, targets: Float32s, order: Integers, run: Run) -> None:
        layers, weights = self.network.layers, self.network.weights
        step, patience = float(self.step), float(self.patience)
        _learn(layers, weights, inputs, targets, order, step, patience, run, self._scratch)


@kernel
def _learn(
    layers: Rows,
    weights: Float32s,
    inputs: Float32s,
    targets: Float32s,
    order: Integers,
    least_step: float,
    patience: float,
    run: Run,
    scratch: Float32s,
) -> None:
    changed = weights if run.batch == 1 else run.changes
    for n, example in enumerate(order):
        forward(layers, weights, inputs[example], scratch[SUMS], scratch[SIGNALS])
        step = shrinking_step(run.first + n, patience, least_step)
        correct(layers, weights, targets[example], step, scratch, run.draws[n], changed)
        close_batch(run, n, weights)


@kernel
def shrinking_step(iterations: int, patience: float, least: float) -> float:
    return max(least, patience / (patience + iterations))


@vector_kernel
def correct(
    layers: Rows,
    weights: Float32s,
    target: Float32s,
    step: float,
    scratch: Float32s,
    draws: Float32s,
    changed: Float32s,
) -> None:
    """Learn the example whose forward pass is in `scratch`, adding Δw to `changed`."""
    last = layers[-1]
    group = (0, last.outputs)
    sums, lacks = leaving(last, scratch[SUMS]), leaving(last, scratch[LACKS])
    for j in range(len(lacks)):
        lacks[j] = step * (invert(last, target[j]) - sums[j])
        sums[j] += lacks[j]
    pick, part = draws[last.outputs_at], draws[len(draws) - 1]  # the draws of no connection
    for depth in range(len(layers) - 1, 0, -1):
        layer, earlier = layers[depth], layers[depth - 1]
        asked, movers = _of(layer, group, scratch[LACKS]), _pick_group(layer.inputs, pick)
        between = _corner(layer, weights, movers[0], group[0])
        _move_signals(earlier, movers, between, asked, part, scratch, draws)
        _find_rest(layer, matrix_of(layer, weights), scratch)
        _move_weights(layer, (0, layer.outputs), changed, scratch, draws)
        group = movers
    _move_weights(layers[0], group, changed, scratch, draws)  # inputs stay, so others lack nothing


@vector_kernel
def _pick_group(width: int, pick: f32) -> _Group:
    groups = (width + _GROUP - 1) // _GROUP
    first = _GROUP * (math.ceil(pick * f32(groups)) - 1)
    return first, min(_GROUP, width - first)


@vector_kernel
def _move_signals(
    layer: Row,
    group: _Group,
    w: Float32s,
    lacks: Float32s,
    part: f32,
    scratch: Float32s,
    draws: Float32s,
) -> None:
    """Have a group of the layer's neurons deliver `part` of what the next layer lacks.

    Each new signal is chosen through its sum, which spares inverting the activation and can
    never ask for a signal that the neuron cannot give.
    """
    sums, signals = _of(layer, group, scratch[SUMS]), _of(layer, group, scratch[SIGNALS])
    log_returns, shares = _of(layer, group, scratch[LACKS]), _of(layer, group, draws)
    for i in range(len(log_returns)):
        total = f32(0)
        for j in range(len(lacks)):
            total += w[i, j] * lacks[j]
        log_returns[i] = total
    times_slope(layer, signals, log_returns)
    asked, reach = f32(0), f32(0)
    for j in range(len(lacks)):
        asked += lacks[j] * lacks[j]
    for i in range(len(log_returns)):
        reach += shares[i] * log_returns[i] * log_returns[i]
    gain = part * asked / (reach + f32(_DAMPING) * asked + f32(1e-30))
    for i in range(len(log_returns)):
        log_returns[i] *= gain * shares[i]
        sums[i] += log_returns[i]
    activate(layer, sums, signals)


@vector_kernel
def _find_rest(layer: Row, w: Float32s, scratch: Float32s) -> None:
    """Δ becomes the sum that is wanted, less what the moved signals give through old weights."""
    lacks, sums = leaving(layer, scratch[LACKS]), leaving(layer, scratch[SUMS])
    weigh(entering(layer, scratch[SIGNALS]), w, lacks)
    for j in range(len(lacks)):
        lacks[j] = sums[j] - lacks[j]


@vector_kernel
def _move_weights(
    layer: Row, group: _Group, changed: Float32s, scratch: Float32s, draws: Float32s
) -> None:
    """Δw_ij = Δ_j · r_i y_i / Σ r y². The constant input keeps the divisor from zero."""
    signals, shares = entering(layer, scratch[SIGNALS]), entering(layer, draws)
    w, lacks = _corner(layer, changed, 0, group[0]), _of(layer, group, scratch[LACKS])
    total = f32(0)
    for i in range(len(signals)):
        shares[i] *= signals[i]
        total += shares[i] * signals[i]
    add_outer(w, shares, lacks, f32(1) / total)


@counted_kernel
def _of(layer: Row, group: _Group, buffer: Float32s) -> Any:
    """The values of a group of the layer's neurons."""
    return view(buffer, layer.outputs_at + group[0], (group[1],))


@counted_kernel
def _corner(layer: Row, weights: Float32s, row: int, column: int) -> Any:
    """The layer's matrix from this element on. Its shape stays whole: only its stride counts."""
    first = layer.weights_at + row * layer.outputs + column
    return view(weights, first, (layer.inputs + 1, layer.outputs))
