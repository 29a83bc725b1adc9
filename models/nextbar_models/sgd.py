"""Plain stochastic gradient descent, one example at a time: w_ij -= rate · y_i δ_j."""

from collections.abc import Sequence

import numpy as np

from nextbar_models.activations import times_slope
from nextbar_models.backprop import output_deltas
from nextbar_models.compiled import Float32s, Integers, Rows, vector_kernel, view
from nextbar_models.losses import Loss
from nextbar_models.network import Perceptron, add_outer, entering, forward, leaving, matrix_of
from nextbar_models.trainer import Trainer


class SGD(Trainer):
    """Backpropagation exactly as the textbook derives it."""

    def __init__(
        self,
        network: Perceptron,
        *,
        rate: float = 0.03,
        loss: Loss = Loss.SQUARED,
        levels: Sequence[float] = (),
        seed: int | np.random.Generator = 0,
    ) -> None:
        super().__init__(network, loss, levels, seed)
        self.rate = rate
        self._buffers = (network.buffer(), network.buffer())

    def _present(self, inputs: Float32s, targets: Float32s, order: Integers) -> None:
        layers, weights, rate = self.network.layers, self.network.weights, np.float32(self.rate)
        loss, levels = int(self.loss), self._levels
        _descend(layers, weights, loss, levels, inputs, targets, order, rate, *self._buffers)


@vector_kernel
def _descend(
    layers: Rows,
    weights: Float32s,
    loss: int,
    levels: Float32s,
    inputs: Float32s,
    targets: Float32s,
    order: Integers,
    rate: np.float32,
    signals: Float32s,
    deltas: Float32s,
) -> None:
    for example in order:
        forward(layers, weights, inputs[example], deltas, signals)
        target = view(targets, example * targets.shape[1], (targets.shape[1], 1))
        output_deltas(layers[-1], loss, levels, signals, target, deltas)
        for depth in range(len(layers) - 1, 0, -1):
            layer, earlier = layers[depth], layers[depth - 1]
            w, y = matrix_of(layer, weights), entering(layer, signals)
            _pass_back(w, y, leaving(layer, deltas), rate, entering(layer, deltas))
            times_slope(earlier, leaving(earlier, signals), leaving(earlier, deltas))
        first = layers[0]
        w, y = matrix_of(first, weights), entering(first, signals)
        add_outer(w, y, leaving(first, deltas), -rate)


@vector_kernel
def _pass_back(
    w: Float32s, y: Float32s, later: Float32s, rate: np.float32, earlier: Float32s
) -> None:
    """earlier_i = Σ_j w_ij δ_j with the old weights, which take their step in the same pass."""
    for i in range(len(y)):
        step, total = rate * y[i], np.float32(0)
        for j in range(len(later)):
            weight = w[i, j]
            total += weight * later[j]
            w[i, j] = weight - step * later[j]
        earlier[i] = total
