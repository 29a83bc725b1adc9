"""The article's examples: a scaled sliding window, and each extra series' latest change."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nextbar.errors import NextbarError
from nextbar_models import LogReturns
from nextbar_models.compiled import Float64s, dense
from nextbar_models.config import CLOSE, HIGH, LOW

Target = Literal["return", "height"]
TARGETS: tuple[Target, ...] = ("return", "height")

_FEWEST_EXAMPLES = 200
_TAIL = 0.005  # cut off at each end, or one crash would squeeze all other bars to nothing
_LARGEST_TARGET = 0.9  # the fast method inverts tanh, which never reaches 1
_NO_CHANGE = 1e-12  # a log change this small is rounding


class Part(NamedTuple):
    """Consecutive examples, one a row."""

    inputs: Float64s
    targets: Float64s


@dataclass(frozen=True)
class Parts:
    """The first 60% of the examples, the next 20% and the last 20%."""

    training: Part
    validation: Part
    unseen: Part


class ConstantTargetError(NextbarError):
    """The target does not vary, as the height in a file of closes."""


def parts_of(log_returns: LogReturns, target: Target, window: int) -> Parts:
    """Scaled by the training part alone, so that a target of zero is that part's mean."""
    count = len(log_returns) - 1 - window  # the first bar has no close before it
    if count < _FEWEST_EXAMPLES:
        raise NextbarError(
            f"a window of {window} leaves fewer than {_FEWEST_EXAMPLES} examples in"
            f" {len(log_returns)} bars; give a shorter --window, or at least"
            f" {_FEWEST_EXAMPLES + 1 + window} bars"
        )
    prices = log_returns.prices[1:]
    values = prices[:, CLOSE] if target == "return" else prices[:, HIGH] - prices[:, LOW]
    extras = np.nan_to_num(log_returns.inputs[window:-1])  # no new bar is no change
    inputs = np.hstack([sliding_window_view(values[:-1], window), extras])
    targets = values[window:, None]
    ends = [count * 3 // 5, count * 4 // 5]
    if min(np.ptp(part) for part in np.split(_centred(targets, ends[0]), ends)) < _NO_CHANGE:
        raise ConstantTargetError(f"the {target} hardly ever changes in a part of these bars")

    inputs, targets = _centred(inputs, ends[0]), _centred(targets, ends[0])
    inputs /= np.maximum(inputs[: ends[0]].std(axis=0), _NO_CHANGE)
    targets *= _LARGEST_TARGET / np.abs(targets[: ends[0]]).max()
    pairs = zip(np.split(inputs, ends), np.split(targets, ends), strict=True)
    return Parts(*(Part(dense(x, np.float32), dense(t, np.float32)) for x, t in pairs))


def _centred(columns: Float64s, training: int) -> Float64s:
    low, high = np.quantile(columns[:training], [_TAIL, 1 - _TAIL], axis=0)
    clipped: Float64s = np.clip(columns, low, high)
    clipped -= clipped[:training].mean(axis=0)
    return clipped
