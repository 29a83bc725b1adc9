"""The nightly model: an ensemble of networks, and its training by backprop."""

from dataclasses import dataclass
from functools import cache
from operator import attrgetter

import numpy as np
from numpy.typing import ArrayLike

from nextbar_models.compiled import Float32s, Float64s, Integers, dense, kernel
from nextbar_models.features.columns import feature_count
from nextbar_models.features.extractor import Examples, examples
from nextbar_models.features.outcomes import TARGETS, WEIGHT
from nextbar_models.forecast.distribution import OUTPUTS, bar_loss
from nextbar_models.forecast.horizon_distribution import HORIZON_OUTPUTS, horizon_loss
from nextbar_models.nn.losses import Loss
from nextbar_models.nn.network import Activation, Perceptron, table
from nextbar_models.nn.optimisers import Adam
from nextbar_models.series import LogReturns, ModelConfig

MEMBERS = 6


def output_count(config: ModelConfig) -> int:
    """The outputs of `distribution`, then those of `horizon_distribution` for each horizon."""
    return OUTPUTS + HORIZON_OUTPUTS * len(config.horizons)


def new_member(config: ModelConfig, seed: int | np.random.Generator = 0) -> Perceptron:
    """An untrained network. Its outputs are zero, which leaves the baseline as it is."""
    sizes = (feature_count(config), *config.hidden, output_count(config))
    network = Perceptron(sizes, hidden=Activation.RELU, seed=seed)
    network.matrices()[-1][:] = 0
    return network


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
        """Whether it can forecast that config's horizons from its features."""
        shaping = attrgetter("window", "inputs", "features", "horizons")
        return self.finite and shaping(self.config) == shaping(config)

    def renewed(self, fresh: "Ensemble") -> "Ensemble":
        """This ensemble with `fresh` members added, and the oldest dropped beyond MEMBERS."""
        return Ensemble(self.config, np.concatenate([self.weights, fresh.weights])[-MEMBERS:])

    def predict(self, features: Float32s) -> Float32s:
        """The mean outputs [n, output_count] for features [n, feature_count]."""
        inputs = table(features, self._network.sizes[0], "features")
        return self._network.predict_mean(self.weights, inputs)


TRAINING_BARS = 15_000
"""The most bars that a training sees."""
HELD_OUT_BARS = 200

_FEWEST_BARS, _FEWEST_EXAMPLES = 50, 25
_BURN_IN_BARS = 20  # the EWMAs mean little at first
_PRESENTED, _EPOCHS = 130_000, (9, 12)  # a long history needs fewer epochs
_HALF_LIFE_BARS = 8_000  # of an example's weight
_BATCH, _RATE = 64, 0.003
_DECAY = 140.0  # over the root of the number of examples: a short history is regularised more
# A horizon's loss has this weight over a power of N, so the next bar counts most.
_HORIZON_WEIGHT, _OVERLAP_POWER = 0.3, 0.5
# With so many independent outcomes, each of a horizon's outputs is halfway to its prior.
_PRIOR_OUTCOMES = np.array([180.0, 1_000.0, 600.0, 180.0, 100.0, 120.0])
# Over many bars the tails are thinner than over one, the upper one most of all.
_LONG_PRIOR = np.array([-0.02, -0.35, -0.2, 0.0, 0.0, 0.0])


@dataclass(frozen=True)
class Challenger:
    """A new model, and how it forecast the newest bars before it went on to learn them."""

    ensemble: Ensemble
    held_out_time: Integers
    held_out_losses: Float32s
    """In log units, so that they can be compared with a model that was scaled otherwise."""
    horizon_losses: Float32s
    """[bars, horizons] Likewise for the outcome that ends at each bar; NaN if there is none."""


def train(config: ModelConfig, log_returns: LogReturns, members: int) -> Challenger:
    """Train `members` networks. The result depends on the arguments alone."""
    return train_on_examples(config, examples(config, log_returns[-TRAINING_BARS:]), members)


def train_on_examples(config: ModelConfig, known: Examples, members: int) -> Challenger:
    """`train`, for a caller that has the examples already."""
    if len(known.time) + 1 < _FEWEST_BARS or members < 1:
        raise ValueError(f"training needs at least {_FEWEST_BARS} bars and one member")
    rows = np.flatnonzero(known.informative)[_BURN_IN_BARS:]
    if len(rows) < _FEWEST_EXAMPLES:  # untrained networks leave the baseline as it is
        untrained = Ensemble(config, [new_member(config).weights] * members)
        nothing = np.empty((0, len(config.horizons)), np.float32)
        return Challenger(untrained, np.empty(0, np.int64), np.empty(0, np.float32), nothing)
    # The longest outcome that ends on the first compared bar must start among the held-out ones.
    held_out = min(HELD_OUT_BARS + config.horizons[-1] - 1, len(rows) // 5)
    first_held_out, compared = rows[-held_out], rows[-min(held_out, HELD_OUT_BARS) :]
    targets = _targets(config, known, rows)
    stages = (_closed_by(first_held_out, config, rows[:-held_out], targets), targets)
    unbroken = rows[0] + len(rows) == len(known.time)  # as most histories are, which spares a copy
    features = known.features[rows[0] :] if unbroken else known.features[rows]
    ends = np.cumsum(np.exp2(np.arange(len(rows)) / _HALF_LIFE_BARS))
    random = np.random.default_rng([config.seed, int(known.time[-1]) % 2**64])
    trained = [_train_member(config, features, stages, ends, random) for _ in range(members)]
    unfinished, finished = (Ensemble(config, stage) for stage in zip(*trained, strict=True))
    losses = _held_out_losses(unfinished, known, first_held_out, compared)
    return Challenger(finished, known.time[compared], *losses)


def _targets(config: ModelConfig, known: Examples, rows: Integers) -> Float32s:
    """The rows' targets for `Loss.BAR`."""
    later = known.horizon_targets.take(rows, axis=0)
    for h, horizon in enumerate(config.horizons):
        later[:, h, WEIGHT] *= _HORIZON_WEIGHT / horizon**_OVERLAP_POWER
    return np.hstack([known.targets.take(rows, axis=0), later.reshape(len(rows), -1)])


def _closed_by(last_bar: int, config: ModelConfig, rows: Integers, targets: Float32s) -> Float32s:
    """The targets of the first rows. An outcome that ends after `last_bar` gets no weight."""
    targets = targets[: len(rows)].copy()
    for h, horizon in enumerate(config.horizons):
        targets[rows.searchsorted(last_bar - horizon, "right") :, 2 + h * TARGETS + WEIGHT] = 0
    return targets


def _train_member(
    config: ModelConfig,
    features: Float32s,
    stages: tuple[Float32s, Float32s],
    ends: Float64s,
    random: np.random.Generator,
) -> tuple[Float32s, Float32s]:
    """A network's weights before it has seen the held-out bars, and after."""
    network = new_member(config, random)
    adam = Adam(network, batch=_BATCH, decay=_DECAY / len(features) ** 0.5, loss=Loss.BAR)
    epochs = int(np.clip(_PRESENTED // len(features), *_EPOCHS))

    def run(stage: range, targets: Float32s) -> Float32s:
        count = len(targets)
        present = adam.presenter(features[:count], targets)
        for epoch in stage:
            adam.rate = _RATE * (1 - epoch / epochs)
            present(_epoch(ends[:count], random))
        return _shrunk(network, config.horizons, count)

    final = epochs - epochs // 3
    return run(range(final), stages[0]), run(range(final, epochs), stages[1])


def _shrunk(network: Perceptron, horizons: tuple[int, ...], count: int) -> Float32s:
    """The weights, with each horizon's outputs drawn towards their prior.

    `count` examples hold only count / N independent outcomes of N bars.
    """
    lengths, weights = np.array(horizons)[:, None], network.weights.copy()
    kept = count / (count + lengths * _PRIOR_OUTCOMES)
    last = weights[network.layers["weights_at"][-1] :].reshape(-1, network.sizes[-1])
    last[:, OUTPUTS:] *= kept.ravel()
    last[-1, OUTPUTS:] += ((1 - kept) * (1 - lengths**-0.5) * _LONG_PRIOR).ravel()
    return weights


def _held_out_losses(
    ensemble: Ensemble, known: Examples, first: int, compared: Integers
) -> tuple[Float32s, Float32s]:
    """The losses of the forecasts from row `first` on that end with the compared rows' targets."""
    outputs, horizons = ensemble.predict(known.features[first:]), ensemble.config.horizons
    losses = np.empty(len(compared), np.float32)
    _find_losses(outputs[compared - first], known.targets[compared], known.scales[compared], losses)
    each = np.full((len(outputs) + horizons[-1], len(horizons)), np.nan, np.float32)
    _find_horizon_losses(np.array(horizons), outputs, known.horizon_targets[first:], each)
    issued = np.maximum(compared[:, None] + 1 - horizons, 0)
    scales = np.take_along_axis(known.horizon_scales, issued, axis=0)
    return losses, (each[compared - first] * scales).astype(np.float32)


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
def _find_losses(outputs: Float32s, targets: Float32s, scales: Float64s, losses: Float32s) -> None:
    for n in range(len(losses)):
        losses[n] = bar_loss(
            outputs[n], (targets[n, 0], targets[n, 1]), (scales[n, 0], scales[n, 1])
        )


@kernel
def _find_horizon_losses(
    horizons: Integers, outputs: Float32s, targets: Float32s, losses: Float32s
) -> None:
    """Each loss goes in the row whose next bar is the outcome's last."""
    for n in range(len(outputs)):
        for h in range(len(horizons)):
            if targets[n, h, WEIGHT]:
                own = outputs[n, OUTPUTS + h * HORIZON_OUTPUTS :]
                losses[n + horizons[h] - 1, h] = horizon_loss(own, targets[n, h])
