"""The nightly model: an ensemble of networks that correct the base model, and its training.

They learn what is particular to a series: its habits, its inputs and the user's features.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from operator import attrgetter

import numpy as np
from numpy.typing import ArrayLike

from nextbar_models.compiled import Float32s, Float64s, Integers, dense, kernel
from nextbar_models.config import LADDER, LogReturns, ModelConfig
from nextbar_models.features.columns import feature_count
from nextbar_models.features.targets import WEIGHT
from nextbar_models.forecast.distribution import FIRST_SHAPE, OUTPUTS, loss, output_count
from nextbar_models.forecast.examples import Examples, examples
from nextbar_models.forecast.training import DistributionTrainer, blank_network
from nextbar_models.nn.network import Perceptron

MEMBERS = 3


def new_member(config: ModelConfig, seed: int | np.random.Generator = 0) -> Perceptron:
    return blank_network((feature_count(config), *config.hidden, output_count(LADDER)), seed)


_blank_member = cache(new_member)


class Ensemble:
    """Networks of one shape whose outputs are averaged.

    `weights` is float32 [members, parameters], the oldest member first.
    """

    def __init__(self, config: ModelConfig, weights: ArrayLike) -> None:
        self.config = config
        self.weights: Float32s = dense(weights, np.float32)
        self._network = _blank_member(config)
        parameters = len(self._network.weights)
        if self.weights.shape[1:] != (parameters,) or not len(self.weights):
            raise ValueError(
                f"weights must have the shape (members, {parameters}), not {self.weights.shape}"
            )
        self.finite = bool(np.isfinite(self.weights).all())

    def fits(self, config: ModelConfig) -> bool:
        """Whether it can forecast from that config's features."""
        shaping = attrgetter("window", "inputs", "features")
        return self.finite and shaping(self.config) == shaping(config)

    def renewed(self, fresh: "Ensemble") -> "Ensemble":
        """This ensemble with `fresh` members added, and the oldest dropped beyond MEMBERS."""
        return Ensemble(self.config, np.concatenate([self.weights, fresh.weights])[-MEMBERS:])

    def predict(self, features: Float32s) -> Float32s:
        """The mean outputs for rows that start with the networks' features."""
        return self._network.predict_mean(self.weights, features)


TRAINING_BARS = 15_000
"""The most bars that a training sees."""
HELD_OUT_BARS = 200

_FEWEST_BARS, _FEWEST_EXAMPLES = 50, 25
_BURN_IN_BARS = 20  # the EWMAs mean little at first
_PRESENTED, _EPOCHS = 50_000, (4, 7)  # a long history needs fewer epochs
_HALF_LIFE_BARS = 8_000  # of an example's weight
_BATCH, _RATE = 64, 0.003
_DECAY = 170.0  # over the root of the number of examples: a short history is regularised more
# A horizon's loss has this weight, so the next bar counts most.
_WEIGHTS = np.array([1.0, 0.15, 0.07], np.float32)
# With so many independent outcomes, half of each output's correction is kept.
_PRIOR_OUTCOMES = np.repeat([400.0, 2_500.0], [FIRST_SHAPE, OUTPUTS - FIRST_SHAPE])


@dataclass(frozen=True)
class Challenger:
    """A new model, and how it forecast the newest bars before it went on to learn them."""

    ensemble: Ensemble
    held_out_time: Integers
    held_out_losses: Float32s
    """[bars, ladder] Of the outcomes that end at each bar, in log units; NaN if there is none."""


def train(config: ModelConfig, log_returns: LogReturns, members: int) -> Challenger:
    """Train `members` networks. The result depends on the arguments alone."""
    return train_on_examples(config, examples(config, log_returns[-TRAINING_BARS:]), members)


def train_on_examples(config: ModelConfig, known: Examples, members: int) -> Challenger:
    """`train`, for a caller that has the examples already."""
    if len(known.time) + 1 < _FEWEST_BARS or members < 1:
        raise ValueError(f"training needs at least {_FEWEST_BARS} bars and one member")
    rows = np.flatnonzero(known.targets[:, 0, WEIGHT])[_BURN_IN_BARS:]
    if len(rows) < _FEWEST_EXAMPLES:  # untrained networks leave the base model as it is
        untrained = Ensemble(config, [new_member(config).weights] * members)
        return Challenger(untrained, np.empty(0, np.int64), np.empty((0, len(LADDER)), np.float32))
    # The longest outcome that ends on the first compared bar must start among the held-out ones.
    held_out = min(HELD_OUT_BARS + LADDER[-1] - 1, len(rows) // 5)
    first_held_out, compared = rows[-held_out], rows[-min(held_out, HELD_OUT_BARS) :]
    stages = (
        (_targets(known, first_held_out), rows[:-held_out]),
        (_targets(known, len(known.time)), rows),
    )
    random = np.random.default_rng([config.seed, int(known.time[-1]) % 2**64])
    trained = [_train_member(config, known.features, stages, random) for _ in range(members)]
    unfinished, finished = (Ensemble(config, stage) for stage in zip(*trained, strict=True))
    losses = _held_out_losses(unfinished, known, first_held_out)
    return Challenger(finished, known.time[compared], losses[compared - first_held_out])


def _targets(known: Examples, last_bar: int) -> Float32s:
    """The trainer's targets. An outcome that ends after `last_bar` gets no weight."""
    targets = known.targets[:last_bar].copy()
    targets[:, :, WEIGHT] *= _WEIGHTS
    for rung, horizon in enumerate(LADDER):
        targets[max(0, last_bar + 1 - horizon) :, rung, WEIGHT] = 0
    return np.hstack([part[:last_bar].reshape(last_bar, -1) for part in (targets, known.base)])


def _train_member(
    config: ModelConfig,
    features: Float32s,
    stages: tuple[tuple[Float32s, Integers], ...],
    random: np.random.Generator,
) -> list[Float32s]:
    """A network's weights before it has seen the held-out bars, and after."""
    network, count = new_member(config, random), len(stages[-1][1])
    trainer = DistributionTrainer(network, batch=_BATCH, decay=_DECAY / count**0.5, direction=True)
    ends = np.cumsum(np.exp2(np.arange(count) / _HALF_LIFE_BARS))
    epochs = int(np.clip(_PRESENTED // count, *_EPOCHS))
    bounds, weights = (0, epochs - epochs // 3, epochs), []
    for (targets, rows), (first, stop) in zip(stages, pairwise(bounds), strict=True):
        for epoch in range(first, stop):
            rates = _RATE * (1 - epoch / epochs), _RATE * (1 - (epoch + 1) / epochs)
            trainer.learn(features, targets, rows[_epoch(ends[: len(rows)], random)], rates)
        weights.append(_shrunk(network, len(rows)))
    return weights


def _shrunk(network: Perceptron, count: int) -> Float32s:
    """The weights, with each output drawn towards zero, which leaves the base model as it is.

    `count` examples hold only count / N independent outcomes of N bars.
    """
    weights = network.weights.copy()
    last = weights[network.layers["weights_at"][-1] :].reshape(-1, network.sizes[-1])
    last[:, :-1] *= (count / (count + np.outer(LADDER, _PRIOR_OUTCOMES))).ravel()
    return weights


def _held_out_losses(ensemble: Ensemble, known: Examples, first: int) -> Float32s:
    """Of the forecasts from row `first` on, each in the row whose next bar ends its outcome."""
    outputs = ensemble.predict(known.features[first:])
    outputs[:, :-1] += known.base[first:].reshape(len(outputs), -1)
    losses = np.full((len(outputs) + LADDER[-1], len(LADDER)), np.nan, np.float32)
    scales = np.ascontiguousarray(known.scales[first:])
    _find_losses(np.array(LADDER), outputs, known.targets[first:], scales, losses)
    return losses


def _epoch(ends: Float64s, random: np.random.Generator) -> Integers:
    """Shuffled indices, each as often as its weight deserves. `ends` sums the weights so far."""
    order = np.empty(len(ends) + 1, np.int64)
    order = order[: _repeat(ends, random.random(), order)]
    random.shuffle(order)
    return order


@kernel
def _repeat(ends: Float64s, offset: float, order: Integers) -> int:
    """Systematic sampling into `order`. Gives how many indices it drew."""
    drawn, scale = 0, len(ends) / ends[-1]
    for index in range(len(ends)):
        while drawn < int(ends[index] * scale + offset):
            order[drawn] = index
            drawn += 1
    return drawn


@kernel
def _find_losses(
    ladder: Integers, outputs: Float32s, targets: Float32s, scales: Float64s, losses: Float32s
) -> None:
    for n in range(len(outputs)):
        for rung in range(len(ladder)):
            if targets[n, rung, WEIGHT]:
                location = 0.0 if rung else outputs[n, outputs.shape[1] - 1]
                scaled = loss(
                    ladder[rung], outputs[n, rung * OUTPUTS :], location, targets[n, rung]
                )
                losses[n + ladder[rung] - 1, rung] = scales[n, rung] * scaled
