"""Charts as SVG paths in a square that the page stretches, with ticks that it sets as text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nextbar.bars import Float64s

SIDE = 1_000
_MOST_TICKS = 6
_COLUMNS = 400  # a long line keeps its lowest and highest point in each
_DATES = (
    *((step, "%H:%M") for step in ("15min", "1h", "3h", "6h")),
    *((step, "%d %b") for step in ("1D", "3D", "7D", "SMS")),
    *((step, "%b %Y") for step in ("MS", "2MS", "QS", "2QS")),
    *((f"{years}YS", "%Y") for years in (1, 2, 5, 10, 20, 50, 100)),
)


class Trace(NamedTuple):
    """`style` names CSS classes. A trace with no label is left out of the legend."""

    label: str
    style: str
    x: ArrayLike
    y: ArrayLike
    kind: Literal["line", "dots", "area"] = "line"


@dataclass(frozen=True)
class Axis:
    """A range of values, and the labels of some of them."""

    low: float
    high: float
    labels: dict[float, str]
    scale: Callable[[Float64s], Float64s] = np.positive

    def place(self, values: ArrayLike) -> Float64s:
        """From 0 to 1 within the range."""
        low, high = self.scale(np.array([self.low, self.high], float))
        return np.asarray((self.scale(np.asarray(values, float)) - low) / (high - low))

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Each label, with its place in percent."""
        places = (100 * self.place(list(self.labels))).round(1).tolist()
        return list(zip(places, self.labels.values(), strict=True))


class Chart(NamedTuple):
    """Whatever lies outside the axes is cut off."""

    x: Axis
    y: Axis
    traces: Sequence[Trace]

    def path(self, trace: Trace) -> str:
        points = np.column_stack([self.x.place(trace.x), 1 - self.y.place(trace.y)])
        points = (SIDE * points[~np.isnan(points).any(axis=1)].clip(-1, 2)).round().astype(int)
        if trace.kind == "dots":
            return "".join(f"M{x} {y}h.01" for x, y in np.unique(points, axis=0))
        if trace.kind == "line" and len(points) > 2 * _COLUMNS:
            columns = pd.Series(points[:, 1]).groupby(points[:, 0] * _COLUMNS // SIDE)
            ends = [0, len(points) - 1]
            points = points[np.unique([*ends, *columns.idxmin(), *columns.idxmax()])]
        return "M" + " ".join(map(str, points.ravel())) if len(points) else ""


def percent_axis(values: ArrayLike) -> Axis:
    """It takes in zero."""
    low, high = _padded(np.append(values, [0, 1e-3]))
    return Axis(low, high, {tick: f"{100 * tick:,g}%" for tick in _round_numbers(low, high)})


def log_axis(values: ArrayLike) -> Axis:
    low, high = np.exp(_padded(np.log(values))).tolist()
    ticks = _round_numbers(low, high)
    if high > 10 * low:
        decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.log10(high))
        choices = (np.outer(decades, steps).ravel() for steps in ((1, 2, 5), (1, 3)))
        within = ([t for t in row.tolist() if low <= t <= high] for row in (*choices, decades))
        ticks = min(within, key=lambda row: abs(len(row) - _MOST_TICKS + 1))
    return Axis(low, high, {t: f"{t:,.12f}".rstrip("0").rstrip(".") for t in ticks}, np.log)


def time_axis(times: ArrayLike) -> Axis:
    """`times` are seconds since 1970, and the labels are in UTC."""
    low, high = _padded(times, 0.01)
    first, last = pd.to_datetime([low, high], unit="s", utc=True)
    for step, form in _DATES:
        start = first.replace(year=first.year // 10 * 10, month=1, day=1) if form == "%Y" else first
        dates = pd.date_range(start.normalize(), periods=100, freq=step, unit="s")
        dates = dates[dates >= first]
        if len(dates) > _MOST_TICKS and dates[_MOST_TICKS - 1] > last:
            break
    return Axis(low, high, {day.timestamp(): day.strftime(form) for day in dates[dates <= last]})


def _padded(values: ArrayLike, share: float = 0.04) -> tuple[float, float]:
    finite = np.ma.masked_invalid(np.asarray(values, float))
    low, high = float(finite.min()), float(finite.max())
    margin = share * (high - low or 1)
    return low - margin, high + margin


def _round_numbers(low: float, high: float) -> list[float]:
    least = (high - low) / _MOST_TICKS
    steps = 10 ** np.floor(np.log10(least)) * np.array([1, 2, 2.5, 5, 10])
    step = float(steps[steps >= least][0])
    return [float(f"{n * step:.10g}") for n in range(int(-(-low // step)), int(high // step) + 1)]
