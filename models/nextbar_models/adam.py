"""Backpropagation in mini-batches, with Adam's steps and decoupled weight decay."""

import math
from collections.abc import Sequence

import numpy as np
from numpy import float32 as f32

from nextbar_models.backprop import Workspace, find_gradient
from nextbar_models.compiled import Float32s, Integers, Rows, kernel, vector_kernel
from nextbar_models.losses import Loss
from nextbar_models.network import Perceptron
from nextbar_models.trainer import Trainer

_MEAN_MEMORY, _SQUARE_MEMORY, _EPSILON = 0.9, 0.999, 1e-8
_NEVER_ZERO = 1e-15  # or a dead unit's moments would decay into subnormal numbers, which are slow


class Adam(Trainer):
    """The nightly trainer. `rate` may be changed between calls, to follow a schedule."""

    def __init__(
        self,
        network: Perceptron,
        *,
        rate: float = 0.003,
        batch: int = 32,
        decay: float = 0.0,
        loss: Loss = Loss.SQUARED,
        levels: Sequence[float] = (),
        seed: int | np.random.Generator = 0,
    ) -> None:
        if batch < 1:
            raise ValueError(f"batch must be at least 1, not {batch}")
        super().__init__(network, loss, levels, seed)
        self.rate, self.decay = rate, decay
        self._batch = batch
        self._steps = 0
        self._moments = np.zeros((2, len(network.weights)), np.float32)
        self._work = Workspace.of(network, batch)

    def _present(self, inputs: Float32s, targets: Float32s, order: Integers) -> None:
        self._steps = _descend(
            self.network.layers,
            self.network.weights,
            int(self.loss),
            self._levels,
            inputs,
            targets,
            order,
            self._batch,
            float(self.rate),
            float(self.decay),
            self._steps,
            self._moments,
            self._work,
        )


@kernel
def _descend(
    layers: Rows,
    weights: Float32s,
    loss: int,
    levels: Float32s,
    inputs: Float32s,
    targets: Float32s,
    order: Integers,
    batch: int,
    rate: float,
    decay: float,
    steps: int,
    moments: Float32s,
    work: Workspace,
) -> int:
    for start in range(0, len(order), batch):
        chosen = order[start : start + batch]
        find_gradient(layers, weights, loss, levels, inputs, targets, chosen, work)
        steps += 1
        unbiased = math.sqrt(1 - _SQUARE_MEMORY**steps) / (1 - _MEAN_MEMORY**steps)
        step, kept, share = f32(rate * unbiased), f32(1 - rate * decay), f32(1 / batch)
        _step(weights, work.gradient, moments[0], moments[1], step, kept, share)
    return steps


@vector_kernel
def _step(
    weights: Float32s,
    gradient: Float32s,
    mean: Float32s,
    square: Float32s,
    step: f32,
    kept: f32,
    share: f32,
) -> None:
    for i in range(len(weights)):
        slope = share * gradient[i] + f32(_NEVER_ZERO)
        m = mean[i] + f32(1 - _MEAN_MEMORY) * (slope - mean[i])
        v = square[i] + f32(1 - _SQUARE_MEMORY) * (slope * slope - square[i])
        mean[i], square[i] = m, v
        weights[i] = kept * weights[i] - step * m / (np.sqrt(v) + f32(_EPSILON))
