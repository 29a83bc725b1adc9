"""The package's inputs: a series' model config, and its bars as log returns."""

from dataclasses import dataclass, field
from enum import IntFlag, auto

import numpy as np
from numpy.typing import NDArray

from nextbar_models.compiled import Float64s, Integers, dense

FIRST_FORECAST = 50
"""The bar, counting from one, from which forecasts are fit to publish."""
FIRST_TRAINING = 300
"""The bar at which backprop first trains on the series itself."""

OPEN, HIGH, LOW, CLOSE = range(4)

LADDER = (1, 5, 20)
"""The horizons that the nightly networks know."""
BASE_LADDER = (*LADDER, 100)
"""Those that the base model knows. One series holds too few outcomes of the longest."""


class Stage(IntFlag):
    """What corrects the baseline. Benchmarks leave stages out, to measure what each adds."""

    BASE = auto()
    NIGHTLY = auto()
    FAST = auto()
    CALIBRATION = auto()


@dataclass(frozen=True)
class ModelConfig:
    """All that decides a series' forecasts, apart from its bars and its training schedule."""

    step_seconds: int
    inputs: int = 0
    """How many extra series there are."""
    window: int = 4
    """How many of the latest bars the networks see one by one."""
    hidden: tuple[int, ...] = (32, 16)
    """The hidden layers of each nightly network."""
    seed: int = 0
    cost: float = 0.001
    """Of a round trip, in log units."""
    stages: Stage = ~Stage(0)
    horizons: tuple[int, ...] = (1, 5, 20)
    """The numbers of bars to forecast together. They are sorted, and 1 is always among them."""
    features: int = 0
    """How many features of the user's own there are."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", tuple(self.hidden))
        object.__setattr__(self, "horizons", tuple(sorted({1, *self.horizons})))
        if min(self.step_seconds, self.window, *self.hidden, *self.horizons) < 1:
            raise ValueError(
                f"step_seconds, window, hidden and horizons must be positive in {self}"
            )
        if not (min(self.inputs, self.features, self.seed) >= 0 and self.cost >= 0):
            raise ValueError(f"inputs, features, seed and cost must not be negative in {self}")

    @property
    def tracked(self) -> tuple[int, ...]:
        """The horizons that are worked out: those asked for, and those of the ladder."""
        return tuple(sorted({*LADDER, *self.horizons}))


@dataclass(frozen=True)
class LogReturns:
    """A scale-free view of n closed bars."""

    time: Integers
    """[n] The bar's open in UTC seconds, ascending. For daily bars, the date at 00:00Z."""
    local_time: Integers
    """[n] The same on the market's wall clock."""
    prices: Float64s
    """[n, 4] ln(open, high, low, close / previous close). The first bar uses its own open."""
    volume: Float64s
    """[n] NaN or 0 when unknown."""
    inputs: Float64s
    """[n, k] Each extra series' log change since our previous bar; NaN if it has no new bar."""
    upcoming: NDArray[np.int32] = field(default_factory=lambda: np.empty((0, 0), np.int32))
    """[n, longest horizon] Wall-clock seconds from the bar's open to that of each coming bar, by
    the market's calendar. It is empty without one, and the pauses learned from the bars serve."""
    features: Float64s = field(default_factory=lambda: np.empty((0, 0)))
    """[n, f] The user's own features at the bar's close, on any scale; NaN if missing."""
    lacking: NDArray[np.bool_] = field(default_factory=lambda: np.empty(0, np.bool_))
    """[n] Whether an input or a feature was due and absent. Such a bar is forecast without any."""

    def __post_init__(self) -> None:
        fields = vars(self)
        for name in ("time", "local_time"):
            fields[name] = dense(fields[name], np.int64)
        for name in ("prices", "volume", "inputs"):
            fields[name] = dense(fields[name], np.float64)
        n = len(self.time)
        for name, kind in (("upcoming", np.int32), ("features", np.float64)):
            given = np.shape(fields[name])[-1]
            fields[name] = dense(fields[name] if given else np.empty((n, 0)), kind)
        fields["lacking"] = dense(self.lacking if len(self.lacking) else np.zeros(n), np.bool_)
        columns = self.time, self.local_time, self.volume, self.lacking
        flat = all(column.shape == (n,) for column in columns)
        tables = all(fields[name].shape[:-1] == (n,) for name in ("inputs", "upcoming", "features"))
        if not (flat and self.prices.shape == (n, 4) and tables):
            shapes = {name: array.shape for name, array in fields.items()}
            raise ValueError(f"the arrays do not describe the same {n} bars: {shapes}")

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, bars: slice) -> "LogReturns":
        return LogReturns(*(array[bars] for array in vars(self).values()))
