"""The methods that are compared, and the training of one network by one of them.

Every error is a share of the naive forecast's.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nextbar.article.windows import Part, Parts
from nextbar_models import SGD, Activation, Adam, Fast, LiteralFast, Perceptron, RProp, Trainer
from nextbar_models.compiled import Float64s, Integers

_CHECKS_A_DECADE = 16
_TIMED_ITERATIONS = 20_000


@dataclass(frozen=True)
class Method:
    """A training method, and the learning rates that it is tuned over."""

    name: str
    label: str
    trainer: Callable[..., Trainer]
    rate_keyword: str
    rates: tuple[float, ...]
    entropy: bool = False
    """Shares come from the operating system. The rates are tuned without, so they repeat."""

    def start(self, network: Perceptron, rate: float, random: np.random.Generator) -> Trainer:
        options = {self.rate_keyword: rate} | ({"entropy": True} if self.entropy else {})
        return self.trainer(network, seed=random, **options)


def _grid(largest: float) -> tuple[float, ...]:
    """Eight rates, two to a decade."""
    return tuple(float(f"{largest * 10 ** (-n / 2):.1g}") for n in range(8))


LITERAL = Method("literal", "Literal fast", LiteralFast, "step", _grid(1.0))
STABLE = Method("stable", "Stable fast", Fast, "step", _grid(1.0))
BACKPROP = Method("sgd", "SGD", SGD, "rate", _grid(1.0))

METHODS = (
    replace(LITERAL, name="literal_full_step", label="Literal, full step", rates=(1.0,)),
    LITERAL,
    STABLE,
    replace(STABLE, name="stable_entropy", label="Stable, entropy", entropy=True),
    BACKPROP,
    replace(BACKPROP, name="sgd_slow", label="SGD, slow", rates=(0.001,)),
    Method("rprop", "RProp", RProp, "rate", _grid(1.0)),
    Method("adam", "Adam", Adam, "rate", _grid(0.3162)),
)


@dataclass(frozen=True)
class TrainingRun:
    """The errors of one training run."""

    errors: Float64s
    """On the validation part, at each check. Infinite once the run has stopped or overflowed."""
    unseen_error: float
    """Of the weights with the least validation error."""
    diverged: bool
    """It overflowed, or ended with over twice the untrained network's error."""

    @property
    def validation_error(self) -> float:
        return float(self.errors.min())

    @property
    def overshoot(self) -> float:
        """The largest rise of the error above its lowest so far, as a share of that."""
        if not np.isfinite(self.errors).all():
            return math.inf
        return float((self.errors / np.minimum.accumulate(self.errors)).max() - 1)


@dataclass(frozen=True)
class Task:
    """The examples, the size of the network and the budget of iterations.

    A seed fixes the first weights and the order of examples, alike for every method.
    """

    parts: Parts
    hidden: int
    iterations: int
    """How many examples a run may present."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.parts.training.inputs.shape[1], self.hidden, 1

    @cached_property
    def checks(self) -> Integers:
        """The iterations after which the error is measured, evenly spaced on a log scale."""
        count = 1 + round(_CHECKS_A_DECADE * math.log10(self.iterations / 10))
        return np.unique(np.geomspace(10, self.iterations, count).round().astype(np.int64))

    def run(self, method: Method, rate: float, seed: int, level: float = 0.0) -> TrainingRun:
        """Train until the iterations are spent or the validation error is down to `level`."""
        trainer, order = self._start(method, rate, seed, self.iterations)
        weights = trainer.network.weights
        untrained = _error(trainer, self.parts.validation)
        errors, best = np.full(len(self.checks), np.inf), weights.copy()
        for check, stretch in enumerate(np.split(order, self.checks[:-1])):
            trainer.learn(*self.parts.training, stretch)
            error = _error(trainer, self.parts.validation)
            if error < errors.min():
                best = weights.copy()
            errors[check] = error
            if not level < error < math.inf:
                break
        weights[:] = best
        return TrainingRun(
            errors, _error(trainer, self.parts.unseen), error > max(2 * untrained, level)
        )

    def iterations_to(self, level: float, run: TrainingRun) -> float:
        """Infinite if the run never got there."""
        reached = self.checks[run.errors <= level]
        return float(reached[0]) if len(reached) else math.inf

    def iteration_seconds(self, method: Method, rate: float, seed: int) -> float:
        """CPU time, over one long call: a call's own cost would swamp a run's short stretches."""
        trainer, order = self._start(method, rate, seed, _TIMED_ITERATIONS)
        trainer.learn(*self.parts.training, order[:100])  # compiles
        start = time.thread_time()
        trainer.learn(*self.parts.training, order)
        return (time.thread_time() - start) / len(order)

    def _start(
        self, method: Method, rate: float, seed: int, iterations: int
    ) -> tuple[Trainer, Integers]:
        random, count = np.random.default_rng(seed), len(self.parts.training.inputs)
        network = Perceptron(self.sizes, output=Activation.TANH, seed=random)
        # Outputs start no wider than the targets, or a run would be spent unlearning its start.
        network.matrices()[-1][:] *= self.parts.training.targets.std()
        order = np.concatenate([random.permutation(count) for _ in range(0, iterations, count)])
        return method.start(network, rate, random), order[:iterations]


def _error(trainer: Trainer, part: Part) -> float:
    if not np.isfinite(trainer.network.weights).all():
        return math.inf
    residuals = trainer.predict(part.inputs) - part.targets
    error = float(np.square(residuals).sum() / np.square(part.targets).sum())
    return error if math.isfinite(error) else math.inf
