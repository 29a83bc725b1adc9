"""Three rules that turn backpropagation's gradient into a step: SGD, Adam and RProp."""

import math
from collections.abc import Sequence

import numpy as np
from numpy import float32 as f32

from nextbar_models.compiled import (
    Float32s,
    Integers,
    Rows,
    clip,
    inlined,
    kernel,
    vector_kernel,
    view,
)
from nextbar_models.nn import network as net
from nextbar_models.nn.backprop import Workspace, find_gradient, output_deltas
from nextbar_models.nn.losses import Loss
from nextbar_models.nn.matmul import prefetch
from nextbar_models.nn.network import Perceptron
from nextbar_models.nn.trainer import Trainer


class SGD(Trainer):
    """Stochastic gradient descent, one example at a time: w_ij -= rate · y_i δ_j."""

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
        _sgd(layers, weights, loss, levels, inputs, targets, order, rate, *self._buffers)


@vector_kernel
def _sgd(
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
        net.forward(layers, weights, inputs[example], deltas, signals)
        target = view(targets, example * targets.shape[1], (targets.shape[1], 1))
        output_deltas(layers[-1], loss, levels, signals, target, deltas)
        for depth in range(len(layers) - 1, 0, -1):
            layer, earlier = layers[depth], layers[depth - 1]
            w, y = net.matrix_of(layer, weights), net.inputs_of(layer, signals)
            _pass_back(w, y, net.outputs_of(layer, deltas), rate, net.inputs_of(layer, deltas))
            net.times_slope(
                earlier, net.outputs_of(earlier, signals), net.outputs_of(earlier, deltas)
            )
        first = layers[0]
        w, y = net.matrix_of(first, weights), net.inputs_of(first, signals)
        net.add_outer(w, y, net.outputs_of(first, deltas), -rate)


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


_MEAN_MEMORY, _SQUARE_MEMORY, _EPSILON = 0.9, 0.999, 1e-8
_CACHED_INPUTS = 1_000_000  # fewer stay in the cache, and fetching them ahead only costs time
_NEVER_ZERO = 1e-15  # or a dead unit's moments would decay into subnormal numbers, which are slow


class Adam(Trainer):
    """Adam in mini-batches, with decoupled weight decay. `rate` may be changed between calls."""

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
        self._steps = _adam(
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
def _adam(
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
        chosen = next_batch(inputs, targets, order, start, batch)
        find_gradient(layers, weights, loss, levels, inputs, targets, chosen, work)
        steps += 1
        adam_step(weights, work.gradient, moments, steps, batch, rate, decay)
    return steps


@inlined
def next_batch(
    inputs: Float32s, targets: Float32s, order: Integers, start: int, batch: int
) -> Integers:
    """The batch at `start`. The one after it is fetched from memory meanwhile."""
    if inputs.size > _CACHED_INPUTS:
        coming = order[start + batch : start + 2 * batch]
        prefetch(inputs, coming)
        prefetch(targets, coming)
    return order[start : start + batch]


@inlined
def adam_step(
    weights: Float32s,
    gradient: Float32s,
    moments: Float32s,
    steps: int,
    batch: int,
    rate: float,
    decay: float,
) -> None:
    """Take the `steps`th step, on a gradient that is summed over a batch."""
    unbiased = math.sqrt(1 - _SQUARE_MEMORY**steps) / (1 - _MEAN_MEMORY**steps)
    step, kept, share = f32(rate * unbiased), f32(1 - rate * decay), f32(1 / batch)
    _move_weights(weights, gradient, moments[0], moments[1], step, kept, share)


@vector_kernel
def _move_weights(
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


_GROWTH, _SHRINKAGE = 1.2, 0.5
_LEAST_STEP, _LARGEST_STEP = 1e-6, 50.0
_AT_ONCE = 64  # examples whose gradient is found together
_TOTAL, _PREVIOUS, _STEPS = range(3)


class RProp(Trainer):
    """Resilient backpropagation (iRprop-): each weight has its own step, at first `rate`.

    A step grows while the gradient's sign holds. When it turns, the step halves and the weight
    skips one pass. A pass is as many examples as the training set holds, in however many calls.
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
        self._seen = _rprop(*model, inputs, targets, order, self._seen, self._state, self._work)


@kernel
def _rprop(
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
            _rprop_step(weights, state[_TOTAL], state[_PREVIOUS], state[_STEPS])
            seen = 0
    return seen


@kernel
def _rprop_step(weights: Float32s, total: Float32s, previous: Float32s, steps: Float32s) -> None:
    for i in range(len(weights)):
        sign = np.sign(total[i])
        if sign * previous[i] > 0:
            steps[i] = clip(_GROWTH * steps[i], _LEAST_STEP, _LARGEST_STEP)
        elif sign * previous[i] < 0:
            steps[i] = clip(_SHRINKAGE * steps[i], _LEAST_STEP, _LARGEST_STEP)
            sign = np.float32(0)
        weights[i] -= sign * steps[i]
        previous[i], total[i] = sign, 0
