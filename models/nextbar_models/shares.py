"""What both forms of the fast method have in common: random shares, and batches."""

import os
from abc import abstractmethod
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import uint32 as u32

from nextbar_models.activations import Activation
from nextbar_models.compiled import Floats, Integers, aligned_zeros, kernel, vector_kernel
from nextbar_models.network import Perceptron
from nextbar_models.trainer import Trainer

SUMS, SIGNALS, LACKS, DRAWS = range(4)
"""The rows of a scratch array, each laid out as a network's buffer."""

INVERTIBLE = (Activation.TANH, Activation.SIGMOID, Activation.LINEAR)

_DRAWS_AT_ONCE = 2**18  # bounds the memory that entropy takes


class Run(NamedTuple):
    """How a kernel is to present a run of examples."""

    first: int
    """The iteration that it starts with."""
    batch: int
    key: int
    entropy: Floats
    """A row of draws for each example, or no rows if they are to come from `key`."""
    changes: Floats
    """What the examples of an unfinished batch have asked of the weights."""


class SharingTrainer(Trainer):
    """A trainer that takes `draws` random numbers for each example."""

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
        self._entropy = entropy
        self._scratch = network.buffer(4).reshape(4, -1)
        key, changes = int(self._random.integers(2**32)), aligned_zeros(len(network.weights))
        self._run = Run(0, batch, key, np.empty((0, draws), np.float32), changes)

    def _present(self, inputs: Floats, targets: Floats, order: Integers) -> None:
        if not self._entropy:
            self._share(inputs, targets, order, self._run._replace(first=self.iterations))
            return
        draws = self._run.entropy.shape[1]
        stride = 1 + _DRAWS_AT_ONCE // draws
        for start in range(0, len(order), stride):
            chosen = order[start : start + stride]
            entropy = _from_entropy(len(chosen), draws)
            run = self._run._replace(first=self.iterations + start, entropy=entropy)
            self._share(inputs, targets, chosen, run)

    @abstractmethod
    def _share(self, inputs: Floats, targets: Floats, order: Integers, run: Run) -> None:
        """Learn from the listed examples."""


def _from_entropy(rows: int, columns: int) -> Floats:
    bits = np.frombuffer(os.urandom(4 * rows * columns), np.uint32).reshape(rows, columns)
    return ((bits >> 8) + 1).astype(np.float32) * f32(2.0**-24)


@kernel
def draw(key: int, iteration: int, draws: Floats) -> None:
    """Fill `draws` from (0, 1] by hashing a counter, so the generator has no other state."""
    first = u32(key + iteration * len(draws))
    for i in range(len(draws)):
        bits = u32(u32(first + u32(i)) * u32(0x9E3779B1))
        bits = u32(u32(bits ^ (bits >> u32(16))) * u32(0x21F0AAAD))
        bits = u32(u32(bits ^ (bits >> u32(15))) * u32(0x735A2D97))
        draws[i] = (f32(np.int32(bits >> u32(8))) + f32(1)) * f32(2.0**-24)


@vector_kernel
def take_draws(run: Run, n: int, draws: Floats) -> None:
    """Fill `draws` for the run's nth example."""
    if len(run.entropy):
        for i in range(len(draws)):
            draws[i] = run.entropy[n, i]
    else:
        draw(run.key, run.first + n, draws)


@vector_kernel
def close_batch(run: Run, n: int, weights: Floats) -> None:
    """If the run's nth example completes a batch, move the weights by the mean change."""
    if run.batch > 1 and (run.first + n + 1) % run.batch == 0:
        share, changes = f32(1 / run.batch), run.changes
        for i in range(len(weights)):
            weights[i] += share * changes[i]
            changes[i] = 0
