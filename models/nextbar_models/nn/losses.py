"""What backpropagation minimises: each loss's value, and its slope at the outputs."""

import math
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from nextbar_models.compiled import Float32s, inlined, kernel
from nextbar_models.nn.network import Activation, Perceptron

_TINY = 1e-12


class Loss(IntEnum):
    """A loss function of outputs y and targets t."""

    SQUARED = 0
    """½ Σ (y - t)²"""
    CROSS_ENTROPY = 1
    """-Σ t ln y after softmax; after sigmoids, each output is a yes-or-no question."""
    QUANTILE = 2
    """Σ pinball loss of one target, each output being its quantile at one of `levels`."""


def target_columns(loss: Loss, network: Perceptron, levels: Sequence[float]) -> int:
    """How many targets an example has. Raises ValueError if the loss does not suit the network."""
    outputs = network.sizes[-1]
    if loss == Loss.QUANTILE:
        if len(levels) != outputs or not all(0 < level < 1 for level in levels):
            raise ValueError(f"the quantile loss needs {outputs} levels between 0 and 1")
        return 1
    gives_probabilities = network.output in (Activation.SIGMOID, Activation.SOFTMAX)
    if loss == Loss.CROSS_ENTROPY and not gives_probabilities:
        raise ValueError("cross-entropy needs sigmoid or softmax outputs")
    return outputs


@kernel
def pinball(level: float, quantile: float, outcome: float) -> float:
    miss = outcome - quantile
    return max(level * miss, (level - 1) * miss)


@kernel
def mean_loss(loss: int, levels: Float32s, activation: int, y: Float32s, t: Float32s) -> float:
    """The mean over examples, for outputs y and targets t of [examples, columns]."""
    total = 0.0
    for n in range(len(y)):
        for j in range(y.shape[1]):
            if loss == Loss.SQUARED:
                total += 0.5 * (y[n, j] - t[n, j]) ** 2
            elif loss == Loss.QUANTILE:
                total += pinball(levels[j], y[n, j], t[n, 0])
            else:
                total -= t[n, j] * math.log(max(y[n, j], _TINY))
                if activation == Activation.SIGMOID:
                    total -= (1 - t[n, j]) * math.log(max(1 - y[n, j], _TINY))
    return total / len(y)


@inlined
def loss_slopes(loss: int, levels: Float32s, y: Float32s, t: Float32s, slopes: Float32s) -> None:
    """∂E/∂y for arrays of [columns, batch]. Cross-entropy gives ∂E/∂s, which is simply y - t."""
    for j in range(len(y)):
        if loss == Loss.QUANTILE:
            for b in range(y.shape[1]):
                slopes[j, b] = np.float32(t[0, b] < y[j, b]) - levels[j]
        else:
            for b in range(y.shape[1]):
                slopes[j, b] = y[j, b] - t[j, b]
