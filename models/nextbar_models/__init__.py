"""The numerics of nextbar: arrays and seeds in, arrays out, with no I/O and no clock.

The learners work alone, and share the verbs `learn`, `fit`, `predict` and `error`:

>>> from nextbar_models import Activation, Adam, Fast, Perceptron
>>> inputs = [[-1, -1], [-1, 1], [1, -1], [1, 1]]
>>> targets = [-0.8, 0.8, 0.8, -0.8]
>>> for method in (Adam, Fast):
...     trainer = method(Perceptron((2, 8, 1), output=Activation.TANH))
...     errors = trainer.fit(inputs, targets, iterations=20_000, target_error=1e-4)
...     print([round(float(y), 1) for y in trainer.predict(inputs)[:, 0]])
[-0.8, 0.8, 0.8, -0.8]
[-0.8, 0.8, 0.8, -0.8]

A `Forecaster` takes each bar through `features`, then through the base model, the nightly
networks and the fast method in `forecast`. `evaluation` scores the result. `nn` holds the learners.
"""

from nextbar_models.config import FIRST_FORECAST, FIRST_TRAINING, LogReturns, ModelConfig, Stage
from nextbar_models.evaluation.atr import atr_forecasts, peer_forecasts
from nextbar_models.evaluation.feasibility import Verdict, Verdicts
from nextbar_models.evaluation.outcomes import outcomes
from nextbar_models.evaluation.record import Record
from nextbar_models.evaluation.scores import TOUCH_RATES, HorizonScores, Scores
from nextbar_models.evaluation.signal_test import REASONS
from nextbar_models.features.columns import feature_count
from nextbar_models.forecast.base import base_models
from nextbar_models.forecast.distribution import HIGH_QUANTILES, LOW_QUANTILES, QUANTILES
from nextbar_models.forecast.ensemble import (
    MEMBERS,
    TRAINING_BARS,
    Challenger,
    Ensemble,
    train,
    train_on_examples,
)
from nextbar_models.forecast.examples import Examples, examples
from nextbar_models.forecast.prediction import PREDICTION
from nextbar_models.forecast.promotion import Decision
from nextbar_models.forecaster import FORMAT, Check, Forecaster, check
from nextbar_models.nn.fast import Fast
from nextbar_models.nn.fast_literal import LiteralFast
from nextbar_models.nn.losses import Loss
from nextbar_models.nn.network import Activation, Perceptron
from nextbar_models.nn.optimisers import SGD, Adam, RProp
from nextbar_models.nn.trainer import Trainer

__all__ = [
    "FIRST_FORECAST",
    "FIRST_TRAINING",
    "FORMAT",
    "HIGH_QUANTILES",
    "LOW_QUANTILES",
    "MEMBERS",
    "PREDICTION",
    "QUANTILES",
    "REASONS",
    "SGD",
    "TOUCH_RATES",
    "TRAINING_BARS",
    "Activation",
    "Adam",
    "Challenger",
    "Check",
    "Decision",
    "Ensemble",
    "Examples",
    "Fast",
    "Forecaster",
    "HorizonScores",
    "LiteralFast",
    "LogReturns",
    "Loss",
    "ModelConfig",
    "Perceptron",
    "RProp",
    "Record",
    "Scores",
    "Stage",
    "Trainer",
    "Verdict",
    "Verdicts",
    "atr_forecasts",
    "base_models",
    "check",
    "examples",
    "feature_count",
    "outcomes",
    "peer_forecasts",
    "train",
    "train_on_examples",
]
