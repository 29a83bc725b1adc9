"""HTML reports. Each is one file with its charts and their script, and opens with no network."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
import plotly.graph_objects as go
from numpy.typing import NDArray
from plotly.offline import get_plotlyjs

from nextbar.bars import CLOSE, OPEN, Bars, Float64s
from nextbar.clock import iso
from nextbar.engine import Step
from nextbar.research.dataset import Dataset
from nextbar_models import QUANTILES, TOUCH_RATES

COLOURS = ("#2563eb", "#ea580c", "#059669", "#9333ea", "#dc2626", "#64748b", "#ca8a04")
CANDLES = 200
POINTS = 2_000  # of a curve, so that the file does not grow with the history
_QUANTILE_LEVELS = np.array(QUANTILES)
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #0f172a; max-width: 72rem; margin: 2rem auto;
       padding: 0 1rem; }
h2 { margin: 2.5rem 0 0; font-size: 1.15rem; }
p { color: #475569; margin: .25rem 0 .75rem; max-width: 52rem; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: .35rem 1.5rem .35rem 0; border-bottom: 1px solid #e2e8f0; }
"""


def document(title: str, sections: Iterable[str]) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style><script>{get_plotlyjs()}</script>"
        f"<h1>{escape(title)}</h1>{''.join(sections)}</html>"
    )


def chart(heading: str, explanation: str, figure: go.Figure, height: int = 380) -> str:
    figure.update_layout(
        template="plotly_white",
        colorway=COLOURS,
        height=height,
        margin={"l": 60, "r": 20, "t": 30, "b": 45},
        legend={"orientation": "h", "y": 1.02, "yanchor": "bottom"},
    )
    # A fixed id, so that the same seed gives the same bytes.
    name = "".join(filter(str.isalnum, heading))
    plot = figure.to_html(
        {"displaylogo": False}, include_plotlyjs=False, full_html=False, div_id=name
    )
    return f"<h2>{escape(heading)}</h2><p>{escape(explanation)}</p>{plot}"


def table(rows: Iterable[Sequence[str]], header: Sequence[str] = ()) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"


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
        predictions = np.concatenate([step.predictions[:, 0] for step in steps])
        scored = np.flatnonzero(np.concatenate([step.scored for step in steps]))
        before = predictions[scored - 1]
        columns = before["quantiles"], before["naive_quantiles"], before["signal"]
        return cls(dataset.bars[scored], dataset.bars.close[scored - 1], *columns)

    @property
    def returns(self) -> Float64s:
        return np.log(self.bars.close / self.previous_close)


def replay_report(
    dataset: Dataset, steps: Sequence[Step], scores: Mapping[str, str], horizon: int = 1
) -> str:
    """The horizon's touch rates and, for the next bar, charts made from the rows and bars."""
    feed, outcomes = dataset.series.feed, Outcomes.of(dataset, steps)
    sections = [table(scores.items())]
    risk = steps[-1].state.record.horizon_scores(horizon, live=False, recent=False)
    if risk and risk.touch_rates:
        sections.append(_touches(risk.touch_rates, horizon))
    if horizon == 1 and len(outcomes.bars):
        sections += [_candles(outcomes), _calibration(outcomes)]
        sections += [_loss(outcomes)] if len(outcomes.bars) > 1 else []
        sections.append(_equity(outcomes, dataset.series.config.cost))
    return document(f"{feed.symbol} {feed.timeframe}: replay", sections)


def _touches(rates: Mapping[str, float], horizon: int) -> str:
    figure = go.Figure()
    for name, shares in (("observed", rates), ("ideal", TOUCH_RATES)):
        values = list(shares.values())
        figure.add_bar(x=list(shares), y=values, name=name, texttemplate="%{y:.1%}")
    figure.update_yaxes(title="share of forecasts", tickformat=".0%")
    span = "the next bar" if horizon == 1 else f"the next {horizon} bars"
    return chart("Touch rates", f"How often {span} reached each stop and target.", figure)


def _candles(outcomes: Outcomes) -> str:
    bars = outcomes.bars[-CANDLES:]
    times = [iso(time)[:16].replace("T", " ") for time in bars.time.tolist()]
    bands = (outcomes.previous_close[:, None] * np.exp(outcomes.quantiles))[-CANDLES:]
    figure = go.Figure()
    for low, high, shade in ((0, 6, 0.12), (1, 5, 0.2)):
        edge = {"x": times, "mode": "lines", "line": {"width": 0, "shape": "hvh"}}
        name = f"q{_QUANTILE_LEVELS[low] * 100:02.0f} to q{_QUANTILE_LEVELS[high] * 100:.0f}"
        figure.add_scatter(y=bands[:, low], showlegend=False, name=name, **edge)
        fill = {"fill": "tonexty", "fillcolor": f"rgba(37, 99, 235, {shade})"}
        figure.add_scatter(y=bands[:, high], name=name, **fill, **edge)
    prices = dict(zip(("open", "high", "low", "close"), bars.values.T, strict=False))
    figure.add_candlestick(x=times, name="bars", line_width=1, **prices)
    figure.update_xaxes(type="category", nticks=8, rangeslider_visible=False, title="UTC")
    caption = f"The last {len(bars)} bars, each with the bands that were forecast for its close."
    return chart("Candles and forecast bands", caption, figure, 460)


def _calibration(outcomes: Outcomes) -> str:
    below = (outcomes.returns[:, None] <= outcomes.quantiles).mean(axis=0)
    figure = go.Figure()
    figure.add_scatter(x=_QUANTILE_LEVELS, y=below, mode="markers", marker_size=10, name="observed")
    figure.add_scatter(x=[0, 1], y=[0, 1], mode="lines", name="ideal", line={"color": "#94a3b8"})
    figure.update_xaxes(title="quantile", tickvals=_QUANTILE_LEVELS)
    figure.update_yaxes(title="share of closes below it", tickformat=".0%")
    return chart("Calibration", "A calibrated forecast lies on the line.", figure)


def _loss(outcomes: Outcomes) -> str:
    def summed(quantiles: Float64s) -> Float64s:
        errors = outcomes.returns[:, None] - quantiles
        losses = np.maximum(_QUANTILE_LEVELS * errors, (_QUANTILE_LEVELS - 1) * errors).mean(axis=1)
        return np.concatenate([[0], losses.cumsum()])

    ours, naive = summed(outcomes.quantiles), summed(outcomes.naive_quantiles)
    span = min(500, len(outcomes.bars) // 2)
    ratio = (ours[span:] - ours[:-span]) / (naive[span:] - naive[:-span])
    figure = _curve(outcomes.bars[span - 1 :], ratio, "quantile loss / naive")
    figure.add_hline(1, line_color="#94a3b8")
    caption = f"Over the {span} forecasts before each point. Below 1 is better than naive."
    return chart("Loss against the naive forecast", caption, figure)


def _equity(outcomes: Outcomes, cost: float) -> str:
    values, signal = outcomes.bars.values, outcomes.signal
    if not signal.any():
        return "<h2>The signal's equity after costs</h2><p>There was no signal to trade.</p>"
    gains = signal * np.log(values[:, CLOSE] / values[:, OPEN]) - cost * abs(signal)
    figure = _curve(outcomes.bars, gains.cumsum(), "sum of log returns")
    figure.update_yaxes(tickformat=".0%")
    caption = (
        f"{np.count_nonzero(signal):,} signals, each entered at the next bar's open and left at its"
        f" close, for {cost * 1e4:g} basis points a round trip."
    )
    return chart("The signal's equity after costs", caption, figure)


def _curve(bars: Bars, values: Float64s, name: str) -> go.Figure:
    shown = np.unique(np.linspace(0, len(bars) - 1, POINTS).astype(int))
    figure = go.Figure(go.Scatter(x=list(map(iso, bars.time[shown])), y=values[shown], name=name))
    return figure.update_yaxes(title=name)
