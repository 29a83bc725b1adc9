"""Bars as they pass between the parts of the service."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nextbar.timeframes import Timeframe

Times = NDArray[np.int64]
Float64s = NDArray[np.float64]
Edge = Literal["open", "close"]  # the end of a bar that its stamp names

COLUMNS = ("open", "high", "low", "close", "volume")
OPEN, HIGH, LOW, CLOSE, VOLUME = range(5)


class Feed(NamedTuple):
    """The name of a run of bars, be it a series that is forecast or an extra input."""

    source: str
    symbol: str
    timeframe: Timeframe

    def __str__(self) -> str:
        return f"{self.source}:{self.symbol} {self.timeframe}"


@dataclass(frozen=True, slots=True, eq=False)
class Bars:
    """Bars in strictly ascending order.

    `time`, shape (n,), is each bar's open in seconds since 1970 UTC; for daily and weekly bars it
    is the market's date at 00:00Z. `values`, shape (n, 5), follows `COLUMNS`. Prices are finite
    and positive, and high and low enclose open and close. An unknown volume is NaN.
    `features` holds the user's own columns by name, each of shape (n,) with NaN where missing.
    """

    time: Times
    values: Float64s
    features: Mapping[str, Float64s] = field(default_factory=dict)

    @classmethod
    def empty(cls) -> Self:
        return cls(np.empty(0, np.int64), np.empty((0, len(COLUMNS))))

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | NDArray[np.bool_] | NDArray[np.intp]) -> "Bars":
        features = {name: column[rows] for name, column in self.features.items()}
        return Bars(self.time[rows], self.values[rows], features)

    @property
    def close(self) -> Float64s:
        return self.values[:, CLOSE]

    def feature(self, name: str) -> Float64s:
        """One of the user's columns; all NaN if these bars lack it."""
        return self.features[name] if name in self.features else np.full(len(self), np.nan)

    def feature_table(self, names: Sequence[str]) -> Float64s:
        """Those columns side by side, shape (n, len(names))."""
        return np.array([self.feature(name) for name in names]).reshape(len(names), len(self)).T

    def copy(self) -> "Bars":
        """Bars of their own. A slice keeps all of what it was cut from in memory."""
        features = {name: column.copy() for name, column in self.features.items()}
        return Bars(self.time.copy(), self.values.copy(), features)

    def between(self, start: int | None, end: int | None, last: int | None = None) -> "Bars":
        """The bars from `start` to `end`, both included, and of those only the `last` few."""
        stop = len(self) if end is None else int(self.time.searchsorted(end, "right"))
        first = 0 if start is None else int(self.time.searchsorted(start))
        return self[first if last is None else max(first, stop - last) : stop]

    def without(self, start: int, end: int) -> "Bars":
        return self[(self.time < start) | (self.time > end)]

    def adjusted(self, adjustment: "PriceAdjustment") -> "Bars":
        values = self.values.copy()
        values[self.time < adjustment.before, :VOLUME] *= adjustment.factor
        return Bars(self.time, values, self.features)

    def merged(self, newer: "Bars") -> "Bars":
        """Both sets of bars; where both have a time, the newer copy."""
        if not len(self) or not len(newer):
            return newer if len(newer) else self
        time = np.concatenate([self.time, newer.time])
        rows: slice | NDArray[np.intp] = slice(None)
        if newer.time[0] <= self.time[-1]:
            time, from_end = np.unique(time[::-1], return_index=True)
            rows = -1 - from_end
        features = {
            name: np.concatenate([self.feature(name), newer.feature(name)])[rows]
            for name in {**self.features, **newer.features}
        }
        return Bars(time, np.concatenate([self.values, newer.values])[rows], features)


def widened(values: Float64s) -> Float64s:
    """The same rows with high and low stretched to enclose open and close."""
    result = values.copy()
    result[:, HIGH] = values[:, :VOLUME].max(axis=1)
    result[:, LOW] = values[:, :VOLUME].min(axis=1)
    return result


class PriceAdjustment(NamedTuple):
    """Stored prices of bars before the time `before` must be multiplied by `factor`."""

    before: int
    factor: float
