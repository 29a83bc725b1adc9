"""Training a challenger from scratch, with backpropagation."""

from dataclasses import dataclass

import numpy as np

from nextbar_models.adam import Adam
from nextbar_models.compiled import Float32s, Float64s, Integers, kernel
from nextbar_models.distribution import bar_loss
from nextbar_models.ensemble import Ensemble, new_member
from nextbar_models.features import examples
from nextbar_models.losses import Loss
from nextbar_models.series import LogReturns, ModelConfig

TRAINING_BARS = 15_000
"""The most bars that a training sees."""
HELD_OUT_BARS = 200

_FEWEST_BARS, _FEWEST_EXAMPLES = 50, 25
_UNSETTLED_BARS = 20  # running sizes mean little at first
_EPOCHS, _FINAL_EPOCHS = 12, 2
_HALF_LIFE_BARS = 5_000  # of an example's weight
_BATCH, _RATE = 64, 0.003
_DECAY = 120.0  # over the root of the number of examples: a short history is trusted less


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
    rows = np.flatnonzero(known.informative)[_UNSETTLED_BARS:]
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
