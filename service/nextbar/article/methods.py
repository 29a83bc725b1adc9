"""The training methods that are compared, and the rates that each may try."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from nextbar_models import SGD, Adam, Fast, LiteralFast, Perceptron, RProp, Trainer


@dataclass(frozen=True)
class Method:
    name: str
    label: str
    trainer: Callable[..., Trainer]
    rate_keyword: str
    rates: tuple[float, ...]
    entropy: bool = False
    """Shares come from the operating system. The rates are tuned without, so they repeat."""

    def start(self, network: Perceptron, rate: float, random: np.random.Generator) -> Trainer:
        options = {self.rate_keyword: rate} | ({"entropy": True} if self.entropy else {})
        return self.trainer(network, seed=random, **options)


def _grid(largest: float) -> tuple[float, ...]:
    """Eight rates, two to a decade."""
    return tuple(float(f"{largest * 10 ** (-n / 2):.1g}") for n in range(8))


LITERAL = Method("literal", "Literal fast", LiteralFast, "step", _grid(1.0))
STABLE = Method("stable", "Stable fast", Fast, "step", _grid(1.0))
BACKPROP = Method("sgd", "SGD", SGD, "rate", _grid(1.0))

METHODS = (
    replace(LITERAL, name="literal_full_step", label="Literal, full step", rates=(1.0,)),
    LITERAL,
    STABLE,
    replace(STABLE, name="stable_entropy", label="Stable, entropy", entropy=True),
    BACKPROP,
    replace(BACKPROP, name="sgd_slow", label="SGD, slow", rates=(0.001,)),
    Method("rprop", "RProp", RProp, "rate", _grid(1.0)),
    Method("adam", "Adam", Adam, "rate", _grid(0.3162)),
)
