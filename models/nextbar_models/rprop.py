"""Resilient backpropagation: every weight has its own step, and heeds only its gradient's sign.

A step grows while the sign holds. When it turns, the step halves and the weight sits out one
pass (the variant known as iRprop-).
"""

from collections.abc import Sequence

import numpy as np

from nextbar_models.backprop import Workspace, find_gradient
from nextbar_models.compiled import Float32s, Integers, Rows, clip, kernel
from nextbar_models.losses import Loss
from nextbar_models.network import Perceptron
from nextbar_models.trainer import Trainer

_GROWTH, _SHRINKAGE = 1.2, 0.5
_LEAST_STEP, _LARGEST_STEP = 1e-6, 50.0
_AT_ONCE = 64  # examples whose gradient is found together
_TOTAL, _PREVIOUS, _STEPS = range(3)


class RProp(Trainer):
    """Steps once it has seen as many examples as the training set holds, in however many calls.

    `rate` is every weight's first step.
    """

    def __init__(
        self,
        network: Perceptron,
        *,
        rate: float = 0.01,
        loss: Loss = Loss.SQUARED,
        levels: Sequence[float] = (),
        seed: int | np.random.Generator = 0,
    ) -> None:
        super().__init__(network, loss, levels, seed)
        self._seen = 0
        self._state = np.zeros((3, len(network.weights)), np.float32)
        self._state[_STEPS] = rate
        self._work = Workspace.of(network, _AT_ONCE)

    def _present(self, inputs: Float32s, targets: Float32s, order: Integers) -> None:
        model = (self.network.layers, self.network.weights, int(self.loss), self._levels)
        self._seen = _descend(*model, inputs, targets, order, self._seen, self._state, self._work)


@kernel
def _descend(
    layers: Rows,
    weights: Float32s,
    loss: int,
    levels: Float32s,
    inputs: Float32s,
    targets: Float32s,
    order: Integers,
    seen: int,
    state: Float32s,
    work: Workspace,
) -> int:
    start = 0
    while start < len(order):
        chosen = order[start : start + min(_AT_ONCE, max(1, len(inputs) - seen))]
        find_gradient(layers, weights, loss, levels, inputs, targets, chosen, work)
        for i in range(len(weights)):
            state[_TOTAL, i] += work.gradient[i]
        start, seen = start + len(chosen), seen + len(chosen)
        if seen >= len(inputs):
            _step(weights, state[_TOTAL], state[_PREVIOUS], state[_STEPS])
            seen = 0
    return seen


@kernel
def _step(weights: Float32s, total: Float32s, previous: Float32s, steps: Float32s) -> None:
    for i in range(len(weights)):
        sign = np.sign(total[i])
        if sign * previous[i] > 0:
            steps[i] = clip(_GROWTH * steps[i], _LEAST_STEP, _LARGEST_STEP)
        elif sign * previous[i] < 0:
            steps[i] = clip(_SHRINKAGE * steps[i], _LEAST_STEP, _LARGEST_STEP)
            sign = np.float32(0)
        weights[i] -= sign * steps[i]
        previous[i], total[i] = sign, 0
