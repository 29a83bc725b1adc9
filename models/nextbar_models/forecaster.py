"""The forecaster of one series, and the feasibility check that takes the same steps."""

import zlib
from dataclasses import astuple, dataclass, replace
from functools import cache

import numpy as np

from nextbar_models.compiled import Rows
from nextbar_models.config import LogReturns, ModelConfig, Stage
from nextbar_models.evaluation.feasibility import Verdicts
from nextbar_models.features.extractor import Features
from nextbar_models.forecast.base import base_outputs
from nextbar_models.forecast.ensemble import Challenger, Ensemble
from nextbar_models.forecast.online import WIDTH, OnlineModel
from nextbar_models.forecast.prediction import HORIZON, PREDICTOR, places, predict
from nextbar_models.forecast.promotion import Decision, decide

FORMAT = 10
"""Raised whenever the layout or the meaning of a forecaster's state or of weights changes."""

_CHUNK_BARS = 2_048  # keeps a chunk's features in the processor's cache


class Forecaster:
    """All the online state of one series, and the one way to move it forward.

    Its forecasts depend neither on how bars are batched nor on being saved and restored.
    """

    def __init__(self, config: ModelConfig, state: bytes | None = None) -> None:
        layout, stamp = _layout(config)
        if state is None:
            state = stamp.ljust(layout.itemsize, b"\0")
        if len(state) != layout.itemsize or state[: len(stamp)] != stamp:
            raise ValueError("the state was saved with another config or in another format")
        self.config = config
        self._bytes = bytearray(state)
        memory = np.frombuffer(self._bytes, layout)
        self._features = Features(config, memory["features"])
        self._online = OnlineModel(config, memory["online"])
        self._predictor = memory["predictor"]
        self._horizons = memory["horizons"][0]

    def __reduce__(self) -> tuple[type["Forecaster"], tuple[ModelConfig, bytes]]:
        """Pickle and deepcopy would otherwise part the views from the bytes beneath them."""
        return Forecaster, (self.config, self.to_bytes())

    @property
    def bars_seen(self) -> int:
        return self._features.bars_seen

    def to_bytes(self) -> bytes:
        return bytes(self._bytes)

    def copy(self) -> "Forecaster":
        return Forecaster(self.config, self.to_bytes())

    def advance(self, log_returns: LogReturns, ensemble: Ensemble | None) -> Rows:
        """For each bar: score past forecasts, learn, and forecast. Gives PREDICTION[n, horizons].

        The base model needs no training, so a series without an ensemble has forecasts too.
        """
        if ensemble is not None and not ensemble.fits(self.config):
            raise ValueError("the ensemble is not finite, or is for other features")
        if len(log_returns) <= _CHUNK_BARS:
            return self._advance(log_returns, ensemble)
        starts = range(0, len(log_returns), _CHUNK_BARS)
        chunks = (log_returns[start : start + _CHUNK_BARS] for start in starts)
        return np.concatenate([self._advance(chunk, ensemble) for chunk in chunks])

    def verdicts(self) -> Verdicts:
        return self._online.verdicts()

    def judge(self, challenger: Challenger) -> Decision:
        """Compare a challenger with the nightly model that has been serving."""
        return decide(self._predictor["losses"][0], challenger)

    def _advance(self, log_returns: LogReturns, ensemble: Ensemble | None) -> Rows:
        config = self.config
        features, bars, scales = self._features.advance(log_returns)
        online = self._online.advance(features, bars)
        outputs = base_outputs(config, log_returns.time, features)
        if ensemble is not None and Stage.NIGHTLY in config.stages:
            nightly = ensemble.predict(features)
            nightly[log_returns.lacking] = 0
            outputs[:, : nightly.shape[1] - 1] += nightly[:, :-1]
            outputs[:, -1] = nightly[:, -1]
        said = (bars, scales, outputs, online, config.stages, float(config.cost))
        forecasts = predict(self._predictor, self._horizons, places(config.tracked), *said)
        if config.tracked == config.horizons:
            return forecasts
        return forecasts.take(np.searchsorted(config.tracked, config.horizons), axis=1)


@cache
def _layout(config: ModelConfig) -> tuple[np.dtype[np.void], bytes]:
    """The state's type, and the stamp at its start that ties it to the config and FORMAT.

    The cost is left out, since it changes neither the layout nor the meaning of the state.
    """
    fields = [
        ("stamp", "V8"),
        ("features", Features.layout(config)),
        ("online", OnlineModel.layout(config)),
        ("predictor", PREDICTOR),
        ("horizons", (HORIZON, (len(config.tracked),))),
    ]
    settings = np.hstack(astuple(replace(config, cost=0.0))).astype("<f8").tobytes()
    stamp = np.array([FORMAT, zlib.crc32(settings)], "<u4").tobytes()
    return np.dtype(fields, align=True), stamp


_NARROWER = (1, 2, 4, 8)


@dataclass(frozen=True)
class Check(Verdicts):
    """The service's verdicts, and the narrowest hidden layer that earns each; None if none does."""

    smallest_hidden_returns: int | None
    smallest_hidden_height: int | None


def check(config: ModelConfig, log_returns: LogReturns) -> Check:
    """One pass of the fast method over the bars, each scored before it is learned."""
    features, bars, _ = Features(config).advance(log_returns)
    tried: dict[int, Verdicts] = {}

    def verdicts(width: int) -> Verdicts:
        if width not in tried:
            online = OnlineModel(config, width=width)
            online.advance(features, bars)
            tried[width] = online.verdicts()
        return tried[width]

    def smallest(target: str) -> int | None:
        if not getattr(verdicts(WIDTH), target).feasible:
            return None
        return next((w for w in _NARROWER if getattr(verdicts(w), target).feasible), WIDTH)

    served = verdicts(WIDTH)
    return Check(served.returns, served.height, smallest("returns"), smallest("height"))
