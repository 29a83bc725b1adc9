"""The nightly model: an ensemble of networks, its training by backprop, and its promotion."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from nextbar_models.compiled import Float32s, Float64s, Integers, Row, dense, kernel, struct
from nextbar_models.features.columns import feature_count
from nextbar_models.features.extractor import examples
from nextbar_models.forecast.distribution import OUTPUTS, bar_loss
from nextbar_models.nn.losses import Loss
from nextbar_models.nn.network import Activation, Perceptron, table
from nextbar_models.nn.optimisers import Adam
from nextbar_models.series import LogReturns, ModelConfig

MEMBERS = 6


def new_member(config: ModelConfig, seed: int | np.random.Generator = 0) -> Perceptron:
    """An untrained network. Its outputs are zero, which leaves the baseline as it is."""
    sizes = (feature_count(config), *config.hidden, OUTPUTS)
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
        """Whether it can forecast from that config's features."""
        ours = self.config
        return self.finite and ours.window == config.window and ours.inputs == config.inputs

    def renewed(self, fresh: "Ensemble") -> "Ensemble":
        """This ensemble with `fresh` members added, and the oldest dropped beyond MEMBERS."""
        return Ensemble(self.config, np.concatenate([self.weights, fresh.weights])[-MEMBERS:])

    def predict(self, features: Float32s) -> Float32s:
        """The outputs that `distribution` describes, [n, 5], for features [n, feature_count]."""
        inputs = table(features, self._network.sizes[0], "features")
        return self._network.predict_mean(self.weights, inputs)


TRAINING_BARS = 15_000
"""The most bars that a training sees."""
HELD_OUT_BARS = 200

_FEWEST_BARS, _FEWEST_EXAMPLES = 50, 25
_BURN_IN_BARS = 20  # the EWMAs mean little at first
_EPOCHS, _FINAL_EPOCHS = 12, 2
_HALF_LIFE_BARS = 5_000  # of an example's weight
_BATCH, _RATE = 64, 0.003
_DECAY = 120.0  # over the root of the number of examples: a short history is regularised more


@dataclass(frozen=True)
class Challenger:
    """A new model, and how it forecast the newest bars before it went on to learn them."""

    ensemble: Ensemble
    held_out_time: Integers
    held_out_losses: Float32s
    """In log units, so that they can be compared with a model that was scaled otherwise."""


def train(config: ModelConfig, log_returns: LogReturns, members: int) -> Challenger:
    """Train `members` networks. The result depends on the arguments alone."""
    if len(log_returns) < _FEWEST_BARS or members < 1:
        raise ValueError(f"training needs at least {_FEWEST_BARS} bars and one member")
    log_returns = log_returns[-TRAINING_BARS:]
    known = examples(config, log_returns)
    rows = np.flatnonzero(known.informative)[_BURN_IN_BARS:]
    if len(rows) < _FEWEST_EXAMPLES:  # untrained networks leave the baseline as it is
        untrained = Ensemble(config, [new_member(config).weights] * members)
        return Challenger(untrained, np.empty(0, np.int64), np.empty(0, np.float32))
    features, targets = known.features[rows], known.targets[rows]
    held_out = min(HELD_OUT_BARS, len(targets) // 5)
    random = np.random.default_rng([config.seed, int(log_returns.time[-1]) % 2**64])
    trained = [_train_member(config, features, targets, held_out, random) for _ in range(members)]
    unfinished, finished = (Ensemble(config, stage) for stage in zip(*trained, strict=True))
    losses = np.empty(held_out, np.float32)
    outputs = unfinished.predict(features[-held_out:])
    _find_losses(outputs, targets[-held_out:], known.scales[rows[-held_out:]], losses)
    return Challenger(finished, log_returns.time[rows[-held_out:] + 1], losses)


def _train_member(
    config: ModelConfig,
    features: Float32s,
    targets: Float32s,
    held_out: int,
    random: np.random.Generator,
) -> tuple[Float32s, Float32s]:
    """A network's weights before it has seen the held-out bars, and after."""
    network = new_member(config, random)
    adam = Adam(network, batch=_BATCH, decay=_DECAY / len(targets) ** 0.5, loss=Loss.BAR)
    ends = np.cumsum(2 ** (np.arange(len(targets)) / _HALF_LIFE_BARS))

    def run(epochs: range, count: int) -> Float32s:
        for epoch in epochs:
            adam.rate = _RATE * (1 - epoch / _EPOCHS)
            adam.learn(features, targets, _epoch(ends[:count], random))
        return network.weights.copy()

    unfinished = run(range(_EPOCHS - _FINAL_EPOCHS), len(targets) - held_out)
    return unfinished, run(range(_EPOCHS - _FINAL_EPOCHS, _EPOCHS), len(targets))


def _epoch(ends: Float64s, random: np.random.Generator) -> Integers:
    """Shuffled indices, each as often as its weight deserves. `ends` sums the weights so far."""
    count = len(ends)
    reached = (ends * (count / ends[-1]) + random.random()).astype(np.int64)
    return random.permutation(np.repeat(np.arange(count), np.diff(reached, prepend=0)))


@kernel
def _find_losses(outputs: Float32s, targets: Float32s, scales: Float64s, losses: Float32s) -> None:
    for n in range(len(losses)):
        losses[n] = bar_loss(
            outputs[n], (targets[n, 0], targets[n, 1]), (scales[n, 0], scales[n, 1])
        )


_KEPT_BARS = HELD_OUT_BARS + 120  # a takeover may come this long after the training's last bar

LOSSES = struct(count="i8", minute=("i4", _KEPT_BARS), loss=("f4", _KEPT_BARS))
"""A ring buffer of the serving model's latest losses."""

_FEWEST_COMPARED = 30
# Clearly worse is worse by a margin, and surely so. The margin allows for what the challenger
# lacks when it is measured: the other members, the newest bars and its last epochs.
_MARGIN, _STANDARD_ERRORS = 0.03, 2.0


@dataclass(frozen=True)
class Decision:
    """Whether a challenger takes over, judged on bars that neither model had learned from."""

    promoted: bool
    reason: str
    """`not_finite`, `clearly_worse`, `no_comparison`, `better` or `not_clearly_worse`."""
    bars: int
    """How many bars both models forecast."""
    challenger_loss: float | None
    champion_loss: float | None


@kernel
def record_loss(ring: Row, time: int, loss: float) -> None:
    ring.minute[ring.count % _KEPT_BARS] = time // 60
    ring.loss[ring.count % _KEPT_BARS] = loss
    ring.count += 1


def decide(ring: Row, challenger: Challenger) -> Decision:
    if not (challenger.ensemble.finite and np.isfinite(challenger.held_out_losses).all()):
        return Decision(False, "not_finite", 0, None, None)
    _, theirs, ours = np.intersect1d(
        challenger.held_out_time // 60, ring["minute"][: ring["count"]], return_indices=True
    )
    if len(ours) < _FEWEST_COMPARED:
        return Decision(True, "no_comparison", len(ours), None, None)
    new, old = challenger.held_out_losses[theirs], ring["loss"][ours]
    figures = (len(ours), float(new.mean()), float(old.mean()))
    excess = new - (1 + _MARGIN) * old
    if excess.mean() > _STANDARD_ERRORS * excess.std() / math.sqrt(len(excess)):
        return Decision(False, "clearly_worse", *figures)
    return Decision(True, "better" if new.mean() < old.mean() else "not_clearly_worse", *figures)
