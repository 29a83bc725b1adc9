"""Backprop on the distribution's loss, which trains the base models and the nightly networks."""

import numpy as np

from nextbar_models.compiled import Float32s, Integers, Rows, aligned_zeros, kernel, view
from nextbar_models.config import BASE_LADDER
from nextbar_models.features.targets import TARGETS
from nextbar_models.forecast.distribution import OUTPUTS, SCRATCH_ROWS, loss_slopes
from nextbar_models.nn.backprop import Workspace, backward_batch, block, forward_batch
from nextbar_models.nn.matmul import transpose
from nextbar_models.nn.network import Activation, Perceptron
from nextbar_models.nn.optimisers import adam_step, next_batch

_HORIZONS = np.array(BASE_LADDER)


def blank_network(sizes: tuple[int, ...], seed: int | np.random.Generator = 0) -> Perceptron:
    """An untrained network. Its outputs are zero, which leaves the stages before it as they are."""
    network = Perceptron(sizes, hidden=Activation.RELU, seed=seed)
    network.matrices()[-1][:] = 0
    return network


class DistributionTrainer:
    """Adam with decoupled weight decay, for a network whose outputs are those of `distribution`.

    An example's targets are TARGETS for each horizon of the network's ladder. They may be
    followed by the OUTPUTS of an earlier stage for each, which the network learns to add to.
    Without `direction` the location stays zero.
    """

    def __init__(self, network: Perceptron, *, batch: int, decay: float, direction: bool) -> None:
        self._network, self._batch, self._decay, self._direction = network, batch, decay, direction
        self._steps = 0
        self._moments = np.zeros((2, len(network.weights)), np.float32)
        self._work = Workspace.of(network, batch)
        self._scratch = aligned_zeros((SCRATCH_ROWS + 1) * batch)

    def learn(
        self, features: Float32s, targets: Float32s, order: Integers, rates: tuple[float, float]
    ) -> None:
        """Present the listed examples, at a rate that moves from one of `rates` to the other."""
        self._steps = _learn(
            self._network.layers,
            self._network.weights,
            features,
            targets,
            order,
            self._batch,
            *rates,
            self._decay,
            self._direction,
            self._steps,
            self._moments,
            self._work,
            aligned_zeros(targets.shape[1] * self._batch),
            self._scratch,
        )

    @property
    def gradient(self) -> Float32s:
        """Summed over the last batch."""
        return self._work.gradient


@kernel
def _learn(
    layers: Rows,
    weights: Float32s,
    features: Float32s,
    targets: Float32s,
    order: Integers,
    batch: int,
    first_rate: float,
    last_rate: float,
    decay: float,
    direction: bool,
    steps: int,
    moments: Float32s,
    work: Workspace,
    columns: Float32s,
    scratch: Float32s,
) -> int:
    last = layers[-1]
    for start in range(0, len(order), batch):
        chosen = next_batch(features, targets, order, start, batch)
        wanted = view(columns, 0, (targets.shape[1], len(chosen)))
        transpose(targets, chosen, wanted)
        forward_batch(layers, weights, features, chosen, work)
        outputs = block(work.signals, last.outputs_at, last.outputs, len(chosen))
        deltas = block(work.deltas, last.outputs_at, last.outputs, len(chosen))
        _output_deltas(outputs, wanted, direction, deltas, scratch)
        backward_batch(layers, weights, len(chosen), work)
        steps += 1
        rate = first_rate + (last_rate - first_rate) * start / len(order)
        adam_step(weights, work.gradient, moments, steps, batch, rate, decay)
    return steps


@kernel
def _output_deltas(
    outputs: Float32s, targets: Float32s, direction: bool, deltas: Float32s, scratch: Float32s
) -> None:
    """All three are [columns, batch]. The outputs are linear, so a delta is the loss's slope."""
    rungs, batch = len(outputs) // OUTPUTS, outputs.shape[1]
    for j in range(len(targets) - rungs * TARGETS):
        own, earlier = outputs[j], targets[rungs * TARGETS + j]
        for b in range(batch):
            own[b] += earlier[b]
    rows, no_location = view(scratch, 0, (SCRATCH_ROWS, batch)), scratch[len(scratch) - batch :]
    for rung in range(rungs - 1, -1, -1):  # the next bar last, so its location's slopes remain
        first, shape = rung * OUTPUTS * batch, (OUTPUTS, batch)
        loss_slopes(
            _HORIZONS[rung],
            view(outputs, first, shape),
            no_location if rung else outputs[len(outputs) - 1],
            view(targets, rung * TARGETS * batch, (TARGETS, batch)),
            view(deltas, first, shape),
            rows,
        )
    for b in range(batch):
        deltas[len(deltas) - 1, b] = rows[0, b] if direction else 0
