"""The charts of a replay, worked out from nothing but its rows and its bars."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import plotly.graph_objects as go
from numpy.typing import NDArray

from nextbar.bars import CLOSE, OPEN, Bars, Float64s
from nextbar.clock import iso
from nextbar.engine import Step
from nextbar.research.dataset import Dataset
from nextbar.research.reports import chart, document, table
from nextbar_models import QUANTILES

CANDLES = 200
POINTS = 2_000  # of a curve, so that the file does not grow with the history

_LEVELS = np.array(QUANTILES)


@dataclass(frozen=True)
class Outcomes:
    """Forecasts beside the bars that they were about."""

    bars: Bars
    previous_close: Float64s
    quantiles: Float64s
    naive_quantiles: Float64s
    signal: NDArray[np.int8]

    @classmethod
    def of(cls, dataset: Dataset, steps: Sequence[Step]) -> "Outcomes":
        said = np.concatenate([step.predictions for step in steps])
        scored = np.flatnonzero(np.concatenate([step.scored for step in steps]))
        before = said[scored - 1]
        columns = before["quantiles"], before["naive_quantiles"], before["signal"]
        return cls(dataset.bars[scored], dataset.bars.close[scored - 1], *columns)

    @property
    def returns(self) -> Float64s:
        return np.log(self.bars.close / self.previous_close)


def replay_report(dataset: Dataset, steps: Sequence[Step], scores: Mapping[str, str]) -> str:
    feed, outcomes = dataset.series.feed, Outcomes.of(dataset, steps)
    sections = [table(scores.items())]
    if len(outcomes.bars):
        sections += [_candles(outcomes), _calibration(outcomes), _loss(outcomes)]
        sections.append(_equity(outcomes, dataset.series.config.cost))
    return document(f"{feed.symbol} {feed.timeframe}: replay", sections)


def _candles(outcomes: Outcomes) -> str:
    bars = outcomes.bars[-CANDLES:]
    times = [iso(time)[:16].replace("T", " ") for time in bars.time.tolist()]
    bands = (outcomes.previous_close[:, None] * np.exp(outcomes.quantiles))[-CANDLES:]
    figure = go.Figure()
    for low, high, shade in ((0, 6, 0.12), (1, 5, 0.2)):
        edge = {"x": times, "mode": "lines", "line": {"width": 0, "shape": "hvh"}}
        name = f"q{_LEVELS[low] * 100:02.0f} to q{_LEVELS[high] * 100:.0f}"
        figure.add_scatter(y=bands[:, low], showlegend=False, name=name, **edge)
        fill = {"fill": "tonexty", "fillcolor": f"rgba(37, 99, 235, {shade})"}
        figure.add_scatter(y=bands[:, high], name=name, **fill, **edge)
    prices = dict(zip(("open", "high", "low", "close"), bars.values.T, strict=False))
    figure.add_candlestick(x=times, name="bars", line_width=1, **prices)
    figure.update_xaxes(type="category", nticks=8, rangeslider_visible=False, title="UTC")
    words = f"The last {len(bars)} bars, each with the bands that were forecast for its close."
    return chart("Candles and forecast bands", words, figure, 460)


def _calibration(outcomes: Outcomes) -> str:
    below = (outcomes.returns[:, None] <= outcomes.quantiles).mean(axis=0)
    figure = go.Figure()
    figure.add_scatter(x=_LEVELS, y=below, mode="markers", marker_size=10, name="observed")
    figure.add_scatter(x=[0, 1], y=[0, 1], mode="lines", name="ideal", line={"color": "#94a3b8"})
    figure.update_xaxes(title="quantile", tickvals=_LEVELS)
    figure.update_yaxes(title="share of closes below it", tickformat=".0%")
    return chart("Calibration", "A calibrated forecast lies on the line.", figure)


def _loss(outcomes: Outcomes) -> str:
    def summed(quantiles: Float64s) -> Float64s:
        misses = outcomes.returns[:, None] - quantiles
        losses = np.maximum(_LEVELS * misses, (_LEVELS - 1) * misses).mean(axis=1)
        return np.concatenate([[0], losses.cumsum()])

    ours, naive = summed(outcomes.quantiles), summed(outcomes.naive_quantiles)
    span = min(500, len(outcomes.bars))
    ratio = (ours[span:] - ours[:-span]) / (naive[span:] - naive[:-span])
    figure = _curve(outcomes.bars[span - 1 :], ratio, "quantile loss / naive")
    figure.add_hline(1, line_color="#94a3b8")
    words = f"Over the {span} forecasts before each point. Below 1 is better than naive."
    return chart("Loss against the naive forecast", words, figure)


def _equity(outcomes: Outcomes, cost: float) -> str:
    values, signal = outcomes.bars.values, outcomes.signal
    gains = signal * np.log(values[:, CLOSE] / values[:, OPEN]) - cost * abs(signal)
    figure = _curve(outcomes.bars, gains.cumsum(), "sum of log returns")
    figure.update_yaxes(tickformat=".0%")
    words = (
        f"{np.count_nonzero(signal):,} signals, each entered at the next bar's open and left at its"
        f" close, for {cost * 1e4:g} basis points a round trip."
    )
    return chart("The signal's equity after costs", words, figure)


def _curve(bars: Bars, values: Float64s, name: str) -> go.Figure:
    shown = np.unique(np.linspace(0, len(bars) - 1, POINTS).astype(int))
    figure = go.Figure(go.Scatter(x=list(map(iso, bars.time[shown])), y=values[shown], name=name))
    return figure.update_yaxes(title=name)
