"""The base models: networks that were pretrained on many markets, each up to a date.

A bar is forecast by the newest one whose training outcomes had all closed when it opened, so no
backtest sees the future. The oldest has seen no real bar, and leaves the baseline as it is. They
ship in the package, and `make base-models` rebuilds them.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from importlib import resources

import numpy as np

from nextbar_models.compiled import Float32s, Integers
from nextbar_models.config import BASE_LADDER, ModelConfig, Stage
from nextbar_models.features.columns import base_columns
from nextbar_models.features.session_gaps import DAY
from nextbar_models.forecast.distribution import output_count
from nextbar_models.forecast.training import blank_network
from nextbar_models.nn.network import Perceptron

FILE = "base_models.npz"
SIZES = (base_columns(), 96, 32, output_count(BASE_LADDER))


@dataclass(frozen=True)
class BaseModels:
    """All the dated models, the oldest first."""

    years: Integers
    """[models] The last year whose bars each has seen, which names it."""
    closed_by: Integers
    """[models] The instant by which all its training outcomes had closed."""
    weights: Float32s
    """[models, parameters]"""
    ranges: Float32s
    """[models, 2, features] The least and the greatest value of each feature in its training.

    Features are clipped to these, so a kind of bar that it never saw reads as the nearest kind
    that it did.
    """

    trust: Float32s
    """[models, 2, outputs] The share of each output that is used, on intraday and on longer bars.

    It grows with the independent outcomes of real bars that the model has seen, from 0 for none.
    """

    def names(self, time: Integers) -> list[str]:
        """The name of the model that forecasts each bar."""
        return [f"base-{year}" for year in self.years[self._serving(time)].tolist()]

    def predict(self, time: Integers, features: Float32s, daily: bool) -> Float32s:
        """The outputs for bars that opened at `time`, which ascends, from their features."""
        outputs = np.empty((len(time), SIZES[-1]), np.float32)
        start, serving = 0, self._serving(time)
        while start < len(time):
            model = serving[start]
            stop = serving.searchsorted(model, "right")
            least, greatest = self.ranges[model]
            known = np.minimum(np.maximum(features[start:stop, -SIZES[0] :], least), greatest)
            outputs[start:stop] = self._network.predict_mean(self.weights[model, None], known)
            outputs[start:stop] *= self.trust[model, int(daily)]
            start = stop
        return outputs

    def _serving(self, time: Integers) -> Integers:
        return self.closed_by[1:].searchsorted(time, "right")

    @cached_property
    def _network(self) -> Perceptron:
        return blank_network(SIZES)


@cache
def base_models() -> BaseModels:
    with (resources.files(__package__) / FILE).open("rb") as file, np.load(file) as stored:
        arrays = {name: stored[name] for name in stored}
    return BaseModels(**arrays | {"weights": arrays["weights"].astype(np.float32)})


def base_outputs(config: ModelConfig, time: Integers, features: Float32s) -> Float32s:
    if Stage.BASE in config.stages:
        return base_models().predict(time, features, config.step_seconds >= DAY)
    return np.zeros((len(time), SIZES[-1]), np.float32)
