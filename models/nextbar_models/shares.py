"""What both forms of the fast method have in common: random shares, and batches."""

import os
from abc import abstractmethod
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import uint32 as u32

from nextbar_models.activations import Activation
from nextbar_models.compiled import Float32s, Integers, aligned_zeros, kernel, vector_kernel
from nextbar_models.network import Perceptron
from nextbar_models.trainer import Trainer

SUMS, SIGNALS, LACKS, DRAWS = range(4)
"""The rows of a scratch array, each laid out as a network's buffer."""

INVERTIBLE = (Activation.TANH, Activation.SIGMOID, Activation.LINEAR)

_DRAWS_AT_ONCE = 2**16  # one long loop draws faster than many short ones
_LEAST_DRAW = 2.0**-24


class Run(NamedTuple):
    """How a kernel is to present a run of examples."""

    first: int
    """The iteration that it starts with."""
    batch: int
    draws: Float32s
    """A row of numbers from (0, 1] for each example, which may be overwritten."""
    changes: Float32s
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


@kernel
def draw(key: int, iteration: int, draws: Float32s) -> None:
    """Fill `draws` from (0, 1] by hashing a counter, so the generator has no other state."""
    _hash_counter(key + iteration * len(draws), draws)


@kernel
def _hash_counter(first: int, draws: Float32s) -> None:
    for i in range(len(draws)):
        bits = u32(u32(first + i) * u32(0x9E3779B1))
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
