"""The fast method in its stable form: no gradient of a loss, but errors shared out at random.

For one example, from the last layer to the first, with r drawn at random for every neuron:

1. Each output should have received s* = f⁻¹(target). It lacks Δ = step · (s* - s).
2. The layer before moves its signals to deliver a random part of Δ, less where they saturate.
3. The weights deliver the rest, in shares proportional to r·y²: Δw = Δ · r·y / Σ r·y².
4. What the moved signals lack in their own sums is the Δ of the layer before.

With a step of 1 the network then reproduces the example exactly.
"""

import numpy as np
from numpy import float32 as f32

from nextbar_models.activations import activate, invert, times_slope
from nextbar_models.compiled import Floats, Integers, Row, Rows, kernel, vector_kernel
from nextbar_models.network import (
    Perceptron,
    add_outer,
    entering,
    forward,
    leaving,
    matrix_of,
    weigh,
    weigh_back,
)
from nextbar_models.shares import (
    DRAWS,
    LACKS,
    SIGNALS,
    SUMS,
    Run,
    SharingTrainer,
    close_batch,
    draw,
    take_draws,
)

__all__ = ["DRAWS", "SIGNALS", "SUMS", "Fast", "correct", "draw", "shrinking_step"]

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

    def _share(self, inputs: Floats, targets: Floats, order: Integers, run: Run) -> None:
        layers, weights = self.network.layers, self.network.weights
        step, patience = float(self.step), float(self.patience)
        _learn(layers, weights, inputs, targets, order, step, patience, run, self._scratch)


@kernel
def _learn(
    layers: Rows,
    weights: Floats,
    inputs: Floats,
    targets: Floats,
    order: Integers,
    least_step: float,
    patience: float,
    run: Run,
    scratch: Floats,
) -> None:
    changed = weights if run.batch == 1 else run.changes
    for n, example in enumerate(order):
        forward(layers, weights, inputs[example], scratch[SUMS], scratch[SIGNALS])
        take_draws(run, n, scratch[DRAWS])
        step = shrinking_step(run.first + n, patience, least_step)
        correct(layers, weights, targets[example], step, scratch, changed)
        close_batch(run, n, weights)


@kernel
def shrinking_step(iterations: int, patience: float, least: float) -> float:
    return max(least, patience / (patience + iterations))


@vector_kernel
def correct(
    layers: Rows, weights: Floats, target: Floats, step: float, scratch: Floats, changed: Floats
) -> None:
    """Learn the example whose forward pass and draws are in `scratch`, adding Δw to `changed`."""
    last = layers[-1]
    sums, lacks = leaving(last, scratch[SUMS]), leaving(last, scratch[LACKS])
    for j in range(len(lacks)):
        lacks[j] = step * (invert(last, target[j]) - sums[j])
        sums[j] += lacks[j]
    for depth in range(len(layers) - 1, -1, -1):
        layer = layers[depth]
        if depth:
            _move_signals(layers[depth - 1], layer, matrix_of(layer, weights), scratch)
        _move_weights(layer, matrix_of(layer, changed), scratch)


@vector_kernel
def _move_signals(earlier: Row, layer: Row, w: Floats, scratch: Floats) -> None:
    """Have the earlier layer deliver part of Δ, and take what it delivers off Δ.

    Each new signal is chosen through its sum, which spares inverting the activation and can
    never ask for a signal that the neuron cannot give.
    """
    lacks, moves = leaving(layer, scratch[LACKS]), leaving(earlier, scratch[LACKS])
    sums, signals = leaving(earlier, scratch[SUMS]), leaving(earlier, scratch[SIGNALS])
    draws = leaving(earlier, scratch[DRAWS])
    weigh_back(w, lacks, moves)
    times_slope(earlier, signals, moves)
    asked, reach = f32(0), f32(0)
    for j in range(len(lacks)):
        asked += lacks[j] * lacks[j]
    for i in range(len(moves)):
        reach += draws[i] * moves[i] * moves[i]
    part = scratch[DRAWS, len(scratch[DRAWS]) - 1]  # the one draw that no neuron uses
    gain = part * asked / (reach + f32(_DAMPING) * asked + f32(1e-30))
    for i in range(len(moves)):
        moves[i] *= gain * draws[i]
        sums[i] += moves[i]
    activate(earlier, sums, signals)
    _take_off_delivered(layer, w, scratch)


@vector_kernel
def _take_off_delivered(layer: Row, w: Floats, scratch: Floats) -> None:
    """Δ becomes the sum that is wanted, less what the moved signals give through old weights."""
    lacks, sums = leaving(layer, scratch[LACKS]), leaving(layer, scratch[SUMS])
    signals = entering(layer, scratch[SIGNALS])
    weigh(signals, w, lacks)
    for j in range(len(lacks)):
        lacks[j] = sums[j] - lacks[j]


@vector_kernel
def _move_weights(layer: Row, w: Floats, scratch: Floats) -> None:
    """Δw_ij = Δ_j · r_i y_i / Σ r y². The constant input keeps the divisor from zero."""
    signals, shares = entering(layer, scratch[SIGNALS]), entering(layer, scratch[DRAWS])
    lacks = leaving(layer, scratch[LACKS])
    total = f32(0)
    for i in range(len(signals)):
        shares[i] *= signals[i]
        total += shares[i] * signals[i]
    for j in range(len(lacks)):
        lacks[j] /= total
    add_outer(w, shares, lacks)
