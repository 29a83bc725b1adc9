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
import os
from abc import abstractmethod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import float32 as f32
from numpy import uint32 as u32

from nextbar_models.compiled import (
    Float32s,
    Integers,
    Row,
    Rows,
    aligned_zeros,
    counted_kernel,
    inlined,
    kernel,
    vector_kernel,
    view,
)
from nextbar_models.nn import network as net
from nextbar_models.nn.network import Activation, Perceptron
from nextbar_models.nn.trainer import Trainer

SUMS, SIGNALS, ERRORS, DRAWS = range(4)
"""The rows of a scratch array, each laid out as a network's buffer."""

INVERTIBLE = (Activation.TANH, Activation.SIGMOID, Activation.LINEAR)

_DRAWS_AT_ONCE = 2**16  # one long loop draws faster than many short ones
_LEAST_DRAW = 2.0**-24


class Run(NamedTuple):
    """A kernel's arguments for one run of examples."""

    first: int
    """The iteration that it starts with."""
    batch: int
    draws: Float32s
    """A row of numbers from (0, 1] for each example, which may be overwritten."""
    changes: Float32s
    """What the examples of an unfinished batch have asked of the weights."""


class SharingTrainer(Trainer):
    """The base of both forms of the fast method. Each example takes `draws` random numbers."""

    def __init__(
        self,
        network: Perceptron,
        draws: int,
        batch: int,
        seed: int | np.random.Generator,
        entropy: bool,
    ) -> None:
        if network.output not in INVERTIBLE or network.hidden == Activation.SOFTMAX:
            raise ValueError("the fast method needs tanh, sigmoid or linear outputs; no softmax")
        if batch < 1:
            raise ValueError(f"batch must be at least 1, not {batch}")
        super().__init__(network, seed=seed)
        self._batch, self._entropy = batch, entropy
        self._key = int(self._random.integers(2**32))
        self._draws = np.empty((1 + _DRAWS_AT_ONCE // draws, draws), np.float32)
        self._scratch = network.buffer(3).reshape(3, -1)
        self._changes = aligned_zeros(len(network.weights))

    def _present(self, inputs: Float32s, targets: Float32s, order: Integers) -> None:
        for start in range(0, len(order), len(self._draws)):
            chosen, first = order[start : start + len(self._draws)], self.iterations + start
            draws = self._draws[: len(chosen)]
            if self._entropy:
                bits = np.frombuffer(os.urandom(draws.nbytes), np.uint32).reshape(draws.shape)
                draws[:] = ((bits >> 8) + 1) * _LEAST_DRAW
            else:
                _hash_counter(self._key + first * draws.shape[1], draws.ravel())
            self._share(inputs, targets, chosen, Run(first, self._batch, draws, self._changes))

    @abstractmethod
    def _share(self, inputs: Float32s, targets: Float32s, order: Integers, run: Run) -> None:
        """Learn from the listed examples."""


@inlined
def draw(key: int, iteration: int, draws: Float32s) -> None:
    """Fill `draws` from (0, 1] by hashing a counter, so the generator has no other state."""
    _hash_counter(key + iteration * len(draws), draws)


@kernel
def _hash_counter(first: int, draws: Float32s) -> None:
    for i in range(len(draws)):
        bits = u32(u32((first + i) & 0xFFFFFFFF) * u32(0x9E3779B1))
        bits = u32(u32(bits ^ (bits >> u32(16))) * u32(0x21F0AAAD))
        bits = u32(u32(bits ^ (bits >> u32(15))) * u32(0x735A2D97))
        draws[i] = (f32(np.int32(bits >> u32(8))) + f32(1)) * f32(_LEAST_DRAW)


@vector_kernel
def close_batch(run: Run, n: int, weights: Float32s) -> None:
    """If the run's nth example completes a batch, move the weights by the mean change."""
    if run.batch > 1 and (run.first + n + 1) % run.batch == 0:
        share, changes = f32(1 / run.batch), run.changes
        for i in range(len(weights)):
            weights[i] += share * changes[i]
            changes[i] = 0


_Group: TypeAlias = tuple[Any, int]  # a first neuron, and how many
_GROUP = 32  # neurons that move at once: more would cost time and teach little more
_DAMPING = 0.1  # a layer with tiny outgoing weights is not asked for a huge move


class Fast(SharingTrainer):
    """The fast method in its stable form.

    The step shrinks from 1 as 1 / (1 + iterations / patience), down to `step`.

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
        net.forward(layers, weights, inputs[example], scratch[SUMS], scratch[SIGNALS])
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
    group = (np.int64(0), last.outputs)
    sums, errors = net.outputs_of(last, scratch[SUMS]), net.outputs_of(last, scratch[ERRORS])
    for j in range(len(errors)):
        errors[j] = step * (net.invert(last, target[j]) - sums[j])
        sums[j] += errors[j]
    pick, part = draws[last.outputs_at], draws[len(draws) - 1]  # the draws of no connection
    for depth in range(len(layers) - 1, 0, -1):
        layer, earlier = layers[depth], layers[depth - 1]
        asked, movers = _of(layer, group, scratch[ERRORS]), _pick_group(layer.inputs, pick)
        between = _corner(layer, weights, movers[0], group[0])
        _move_signals(earlier, movers, between, asked, part, scratch, draws)
        _find_rest(layer, net.matrix_of(layer, weights), scratch)
        _move_weights(layer, (np.int64(0), layer.outputs), changed, scratch, draws)
        group = movers
    _move_weights(layers[0], group, changed, scratch, draws)  # inputs stay, so others lack nothing


@vector_kernel
def _pick_group(width: int, pick: f32) -> _Group:
    groups = (width + _GROUP - 1) // _GROUP
    first = _GROUP * (math.ceil(pick * f32(groups)) - 1)
    return first, min(_GROUP, width - first)


@inlined
def _move_signals(
    layer: Row,
    group: _Group,
    w: Float32s,
    errors: Float32s,
    part: f32,
    scratch: Float32s,
    draws: Float32s,
) -> None:
    """Have a group of the layer's neurons deliver `part` of what the next layer lacks.

    Each new signal is chosen through its sum, which spares inverting the activation and can
    never ask for a signal that the neuron cannot give.
    """
    sums, signals = _of(layer, group, scratch[SUMS]), _of(layer, group, scratch[SIGNALS])
    shifts, shares = _of(layer, group, scratch[ERRORS]), _of(layer, group, draws)
    for i in range(len(shifts)):
        total = f32(0)
        for j in range(len(errors)):
            total += w[i, j] * errors[j]
        shifts[i] = total
    net.times_slope(layer, signals, shifts)
    asked, reach = f32(0), f32(0)
    for j in range(len(errors)):
        asked += errors[j] * errors[j]
    for i in range(len(shifts)):
        reach += shares[i] * shifts[i] * shifts[i]
    gain = part * asked / (reach + f32(_DAMPING) * asked + f32(1e-30))
    for i in range(len(shifts)):
        shifts[i] *= gain * shares[i]
        sums[i] += shifts[i]
    net.activate(layer, sums, signals)


@inlined
def _find_rest(layer: Row, w: Float32s, scratch: Float32s) -> None:
    """Δ becomes the sum that is wanted, less what the moved signals give through old weights."""
    errors, sums = net.outputs_of(layer, scratch[ERRORS]), net.outputs_of(layer, scratch[SUMS])
    net.weighted_sums(net.inputs_of(layer, scratch[SIGNALS]), w, errors)
    for j in range(len(errors)):
        errors[j] = sums[j] - errors[j]


@vector_kernel
def _move_weights(
    layer: Row, group: _Group, changed: Float32s, scratch: Float32s, draws: Float32s
) -> None:
    """Δw_ij = Δ_j · r_i y_i / Σ r y². The constant input keeps the divisor from zero."""
    signals, shares = net.inputs_of(layer, scratch[SIGNALS]), net.inputs_of(layer, draws)
    w, errors = _corner(layer, changed, 0, group[0]), _of(layer, group, scratch[ERRORS])
    total = f32(0)
    for i in range(len(signals)):
        shares[i] *= signals[i]
        total += shares[i] * signals[i]
    net.add_outer(w, shares, errors, f32(1) / total)


@counted_kernel
def _of(layer: Row, group: _Group, buffer: Float32s) -> Any:
    """The values of a group of the layer's neurons."""
    return view(buffer, layer.outputs_at + group[0], (group[1],))


@counted_kernel
def _corner(layer: Row, weights: Float32s, row: int, column: int | np.int64) -> Any:
    """The layer's matrix from this element on. Its shape stays whole: only its stride counts."""
    first = layer.weights_at + row * layer.outputs + column
    return view(weights, first, (layer.inputs + 1, layer.outputs))
