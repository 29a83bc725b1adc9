"""The nightly model: several networks of one shape whose outputs are averaged."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from nextbar_models.activations import Activation
from nextbar_models.compiled import Float32s, dense
from nextbar_models.distribution import OUTPUTS
from nextbar_models.features import feature_count
from nextbar_models.network import Perceptron, table
from nextbar_models.series import ModelConfig

MEMBERS = 6


def new_member(config: ModelConfig, seed: int | np.random.Generator = 0) -> Perceptron:
    """An untrained network. Its outputs are zero, which leaves the running sizes as they are."""
    sizes = (feature_count(config), *config.hidden, OUTPUTS)
    network = Perceptron(sizes, hidden=Activation.RELU, seed=seed)
    network.matrices()[-1][:] = 0
    return network


_blank_member = cache(new_member)


class Ensemble:
    """`weights` is float32 [members, parameters], the oldest member first."""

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
        """Whether it can forecast from that recipe's features."""
        ours = self.config
        return self.finite and ours.window == config.window and ours.inputs == config.inputs

    def renewed(self, fresh: "Ensemble") -> "Ensemble":
        """This ensemble with `fresh` members added, and the oldest dropped beyond MEMBERS."""
        return Ensemble(self.config, np.concatenate([self.weights, fresh.weights])[-MEMBERS:])

    def predict(self, features: Float32s) -> Float32s:
        """The outputs that `distribution` describes, [n, 5], for features [n, feature_count]."""
        inputs = table(features, self._network.sizes[0], "features")
        return self._network.predict_mean(self.weights, inputs)
