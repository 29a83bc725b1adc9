"""Trains one base model on the examples that had closed by a date.

The settings were chosen on dates before those that the benchmarks score. A network overfits
dates, not series: markets crash together, so there are far fewer independent outcomes than rows.
Few epochs, strong weight decay and little weight on the long horizons hold that back.
"""

import numpy as np
import pandas as pd

from nextbar_models.compiled import Float32s, Integers
from nextbar_models.config import BASE_LADDER
from nextbar_models.forecast.base import SIZES
from nextbar_models.forecast.distribution import OUTPUTS, VOLATILITY
from nextbar_models.forecast.training import DistributionTrainer, blank_network
from pretraining.examples import SIMULATED, TrainingSet

PRESENTED = 5_000_000
_BATCH, _RATE, _DECAY = 512, 0.0015, 0.6
_SIMULATED_SHARE = 0.1
_MOST_EPOCHS = 4
# With so many independent outcomes, half of an output is used. A few crises rule the volatility.
_PRIOR_OUTCOMES = np.where(np.arange(OUTPUTS) == VOLATILITY, 100, 30)
_RANGE_SAMPLE = 200_000


def train(
    known: TrainingSet, closed_by: int, presented: int = PRESENTED
) -> tuple[Float32s, Float32s]:
    """The weights, and the least and the greatest value of each feature."""
    random = np.random.default_rng(closed_by)
    network = blank_network(SIZES, random)
    order = _order(known, np.flatnonzero(known.closed_by <= closed_by), presented, random)
    trainer = DistributionTrainer(network, batch=_BATCH, decay=_DECAY, direction=False)
    trainer.learn(known.features, known.targets, order, (_RATE, 0.0))
    sample = known.features[order[:_RANGE_SAMPLE]]
    return network.weights, np.array([sample.min(axis=0), sample.max(axis=0)])


def trust(known: TrainingSet, closed_by: int) -> Float32s:
    """[2, outputs] On intraday bars and on longer ones. Series of the same dates count once."""
    names = known.kinds.categories
    intraday = np.asarray(names.str.endswith("intraday"))
    shares = np.zeros((2, SIZES[-1]), np.float32)
    for row, kinds in zip(shares, (intraday, ~intraday & (names != SIMULATED)), strict=True):
        seen = known.closed_by[kinds[known.kinds.codes] & (known.closed_by <= closed_by)]
        outcomes = len(pd.unique(seen)) / np.array(BASE_LADDER)[:, None]
        row[:-1] = np.ravel(outcomes / (outcomes + _PRIOR_OUTCOMES))
    return shares


def _order(
    known: TrainingSet, rows: Integers, presented: int, random: np.random.Generator
) -> Integers:
    """Shuffled rows. A kind of series is shown in proportion to the root of its count of them.

    While real bars are few, simulated ones make the whole up to half of `presented`.
    """
    kinds = known.kinds.codes[rows]
    counts = np.bincount(kinds, minlength=len(known.kinds.categories))
    is_simulated = known.kinds.categories == SIMULATED
    shares = np.sqrt(counts) * ~is_simulated
    wanted = (1 - _SIMULATED_SHARE) * presented * shares / max(shares.sum(), 1)
    wanted = np.minimum(wanted, _MOST_EPOCHS * counts)
    wanted[is_simulated] = max(_SIMULATED_SHARE * presented, presented / 2 - wanted.sum())
    repeats = (wanted / np.maximum(counts, 1))[kinds] + random.random(len(rows))
    return random.permutation(np.repeat(rows, repeats.astype(int)))
