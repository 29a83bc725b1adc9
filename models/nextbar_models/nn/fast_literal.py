"""The fast method to the letter: the article's six steps, with uniform shares.

1. Run an example forward.
2. Each output should have received s* = f⁻¹(target).
3. It lacks Δ = step · (s* - s).
4. Δ_j is split over the incoming connections in random shares: d_ij = Δ_j · r_ij / Σ_i r_ij.
5. Neuron i of the layer before solves w'_ij · y'_i = w_ij · y_i + d_ij. Its first weight takes
   a random part of its share, which settles y'_i, which settles the other weights.
6. The signals y' are that layer's targets. Inputs and biases cannot move: only their weights do.

It divides by small signals, so weights leap about. `fast` has the form that does not.
"""

import numpy as np
from numpy import float32 as f32

from nextbar_models.compiled import Float32s, Integers, Row, Rows, kernel, vector_kernel, view
from nextbar_models.nn import fast
from nextbar_models.nn import network as net
from nextbar_models.nn.fast import ERRORS, SIGNALS, SUMS, Run, SharingTrainer
from nextbar_models.nn.network import Perceptron

# The article names no limits. Without these two, the weights soon overflow.
_WEAKEST_SIGNAL = 0.1  # a weaker signal gets no share
_LARGEST_MOVE = (
    0.5  # a neuron whose sum would have to move further leaves its shares to its weights
)


class LiteralFast(SharingTrainer):
    """The article's fast method, with a constant `step`. `batch` and `entropy` are as in `Fast`."""

    def __init__(
        self,
        network: Perceptron,
        *,
        step: float = 1.0,
        batch: int = 1,
        seed: int | np.random.Generator = 0,
        entropy: bool = False,
    ) -> None:
        if network.hidden not in fast.INVERTIBLE:
            raise ValueError("the literal form needs tanh, sigmoid or linear hidden layers")
        super().__init__(network, len(network.weights) + network.units, batch, seed, entropy)
        self.step = step

    def _share(self, inputs: Float32s, targets: Float32s, order: Integers, run: Run) -> None:
        layers, weights, step = self.network.layers, self.network.weights, float(self.step)
        _learn(layers, weights, inputs, targets, order, step, run, self._scratch)


@kernel
def _learn(
    layers: Rows,
    weights: Float32s,
    inputs: Float32s,
    targets: Float32s,
    order: Integers,
    step: float,
    run: Run,
    scratch: Float32s,
) -> None:
    changed = weights if run.batch == 1 else run.changes
    for n, example in enumerate(order):
        net.forward(layers, weights, inputs[example], scratch[SUMS], scratch[SIGNALS])
        correct(layers, weights, targets[example], step, scratch, run.draws[n], changed)
        fast.close_batch(run, n, weights)


@kernel
def correct(
    layers: Rows,
    weights: Float32s,
    target: Float32s,
    step: float,
    scratch: Float32s,
    draws: Float32s,
    changed: Float32s,
) -> None:
    """Steps 2 to 6, adding Δw to `changed`. `draws` has one for each weight, then each unit."""
    last, parts = layers[-1], view(draws, len(weights), (scratch.shape[1],))
    sums, errors = net.outputs_of(last, scratch[SUMS]), net.outputs_of(last, scratch[ERRORS])
    for j in range(len(errors)):
        errors[j] = step * (net.invert(last, target[j]) - sums[j])
    for depth in range(len(layers) - 1, -1, -1):
        layer = layers[depth]
        w, shares = net.matrix_of(layer, weights), net.matrix_of(layer, draws)
        signals = net.inputs_of(layer, scratch[SIGNALS])
        # The layer's sums have served, so their room holds the totals.
        _split(
            net.outputs_of(layer, scratch[ERRORS]),
            signals,
            shares,
            net.outputs_of(layer, scratch[SUMS]),
        )
        if depth:
            _move_signals(layers[depth - 1], w, shares, net.inputs_of(layer, parts), scratch)
        _deliver(shares, signals, net.matrix_of(layer, changed))


@vector_kernel
def _split(errors: Float32s, signals: Float32s, shares: Float32s, totals: Float32s) -> None:
    """Turn the draws r_ij into the amounts d_ij. Those of weak signals are never read."""
    for j in range(len(errors)):
        totals[j] = 0
    for i in range(len(signals)):
        if abs(signals[i]) >= _WEAKEST_SIGNAL:
            for j in range(len(errors)):
                totals[j] += shares[i, j]
    for j in range(len(errors)):
        errors[j] /= totals[j]
    for i in range(len(signals)):
        for j in range(len(errors)):
            shares[i, j] *= errors[j]


@vector_kernel
def _move_signals(
    earlier: Row, w: Float32s, shares: Float32s, parts: Float32s, scratch: Float32s
) -> None:
    """Find each y' and its own Δ, and take what it delivers off its shares."""
    signals, sums = (
        net.outputs_of(earlier, scratch[SIGNALS]),
        net.outputs_of(earlier, scratch[SUMS]),
    )
    errors = net.outputs_of(earlier, scratch[ERRORS])
    for i in range(len(signals)):
        signal, first, share = signals[i], w[i, 0], shares[i, 0]
        moved = (first * signal + share) / (first + parts[i] * share / signal)
        moved = net.within_range(earlier, moved)
        error = net.invert(earlier, moved) - sums[i]
        if not (min(abs(signal), abs(moved)) >= _WEAKEST_SIGNAL and abs(error) <= _LARGEST_MOVE):
            errors[i] = 0
            continue
        signals[i], errors[i] = moved, error
        for j in range(w.shape[1]):
            shares[i, j] -= w[i, j] * (moved - signal)


@vector_kernel
def _deliver(shares: Float32s, signals: Float32s, changed: Float32s) -> None:
    for i in range(len(signals)):
        if abs(signals[i]) >= _WEAKEST_SIGNAL:
            per_signal = f32(1) / signals[i]
            for j in range(shares.shape[1]):
                changed[i, j] += shares[i, j] * per_signal
