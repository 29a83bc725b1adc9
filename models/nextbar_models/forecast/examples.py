"""The nightly networks' training set."""

from dataclasses import dataclass, replace

import numpy as np

from nextbar_models.compiled import Float32s, Float64s, Integers
from nextbar_models.config import LADDER, LogReturns, ModelConfig
from nextbar_models.features.columns import feature_count
from nextbar_models.features.extractor import Features
from nextbar_models.features.targets import WEIGHT, horizon_targets
from nextbar_models.forecast.base import base_outputs
from nextbar_models.forecast.distribution import OUTPUTS


@dataclass(frozen=True)
class Examples:
    """Row i has what was known at bar i's close, and what the bars from i + 1 on did."""

    features: Float32s
    """[n - 1, feature_count]"""
    base: Float32s
    """[n - 1, ladder, OUTPUTS] What the base model of that date said."""
    targets: Float32s
    """[n - 1, ladder, TARGETS]"""
    scales: Float64s
    """[n - 1, ladder] What turns the targets into log units."""
    time: Integers
    """[n - 1] The time of the next bar."""

    def through(self, time: int) -> "Examples":
        """The examples that the bars up to this one would give, with no trace of later ones."""
        count = int(self.time.searchsorted(time, "right"))
        known = Examples(*(array[:count] for array in vars(self).values()))
        targets = known.targets.copy()
        for rung, horizon in enumerate(LADDER):
            targets[max(0, count + 1 - horizon) :, rung] = 0
        return replace(known, targets=targets)


def examples(config: ModelConfig, log_returns: LogReturns) -> Examples:
    """The training set of these bars, for any other learner to be given too."""
    features, bars, scales = Features(replace(config, horizons=LADDER)).advance(log_returns)
    base = base_outputs(config, log_returns.time, features)[:-1, : len(LADDER) * OUTPUTS]
    targets = horizon_targets(LADDER, bars, scales)
    targets[log_returns.lacking, :, WEIGHT] = 0  # the nightly networks never forecast such a bar
    return Examples(
        np.ascontiguousarray(features[:-1, : feature_count(config)]),
        base.reshape(-1, len(LADDER), OUTPUTS),
        targets[:-1],
        scales["return_scale"][:-1],
        log_returns.time[1:],
    )
