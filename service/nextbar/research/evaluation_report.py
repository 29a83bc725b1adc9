"""An evaluation as HTML: a whole report with charts, or tables for a notebook."""

from collections.abc import Sequence
from html import escape
from typing import Protocol

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from nextbar.bars import Float64s, Times
from nextbar.clock import iso
from nextbar.research.comparison import BASKET, LOSSES, MEASURES, OURS, Scored
from nextbar.research.reports import POINTS, chart, document, table
from nextbar.research.scoring import PEERS
from nextbar_models import TOUCH_RATES

_GREY = "#94a3b8"


class Reportable(Protocol):
    """What the report reads of an evaluation."""

    basket: dict[str, Scored]
    findings: dict[str, str]
    verdict: str
    table: pd.DataFrame
    touch_rates: pd.DataFrame

    @property
    def title(self) -> str: ...

    def notes(self) -> list[str]: ...

    def sections(self) -> Sequence[tuple[str, list[list[str]]]]: ...


def report(result: Reportable) -> str:
    by_rival = {rival: (BASKET, rival) for rival in result.findings}
    charts = [_ratios(result, "Losses over each rival's", by_rival)]
    if len(result.basket) > 1:
        by_series = {name: (name, "ATR") for name in result.basket}
        charts.append(_ratios(result, "Losses over ATR's, by series", by_series))
    charts += [_touches(result), _stop_loss_saved(result), _equity(result)]
    return document(result.title, [_verdict(result), *charts, _tables(result)])


def notebook_view(result: Reportable) -> str:
    return f"<div><h1>{escape(result.title)}</h1>{_verdict(result)}{_tables(result)}</div>"


def _verdict(result: Reportable) -> str:
    notes = escape(" ".join(result.notes()))
    return f"<p><strong>{escape(result.verdict)}</strong></p><p>{notes}</p>"


def _tables(result: Reportable) -> str:
    sections = result.sections()
    return "".join(f"<h2>{escape(name)}</h2>{table(rows[1:], rows[0])}" for name, rows in sections)


def _ratios(result: Reportable, heading: str, lines: dict[str, tuple[str, str]]) -> str:
    """`lines` gives the series and the rival for each label."""
    figure, indexed = go.Figure(), result.table.set_index(["series", "rival", "measure"])
    for offset, loss in zip((-0.12, 0.12), LOSSES, strict=True):
        rows = indexed.loc[[(*line, loss) for line in lines.values()]]
        value = rows["estimate"]
        margins = {"array": rows["high"] - value, "arrayminus": value - rows["low"]}
        places, name = np.arange(len(lines)) + offset, MEASURES[loss].label
        figure.add_scatter(x=value, y=places, error_x=margins, name=name, mode="markers")
    figure.add_vline(1, line_color=_GREY)
    labels = {"tickvals": list(range(len(lines))), "ticktext": list(map(_label, lines))}
    figure.update_yaxes(range=[len(lines) - 0.5, -0.5], zeroline=False, **labels)
    caption = "With 95% intervals. Left of 1 is better, and a bar that crosses 1 proves nothing."
    return chart(heading, caption, figure, 110 + 44 * len(lines))


def _touches(result: Reportable) -> str:
    figure, rates = go.Figure(), result.touch_rates
    for row in rates[rates["series"] == BASKET].to_dict("records"):
        excess = [row[name] / ideal for name, ideal in TOUCH_RATES.items()]
        figure.add_bar(x=list(TOUCH_RATES), y=excess, name=row["forecaster"])
    figure.add_hline(1, line_color=_GREY)
    figure.update_yaxes(title="observed / ideal")
    caption = "How often each stop and target was reached, over how often it should be."
    return chart("Touch rates over the ideal", caption, figure)


def _stop_loss_saved(result: Reportable) -> str:
    figure = go.Figure()
    for rival in result.findings:
        pairs = [s.pair(rival, "stop_loss") for s in result.basket.values() if rival in s.runs]
        saved = [(p.time, (p.theirs - p.ours).sum(axis=0) / np.nansum(p.theirs)) for p in pairs]
        figure.add_scatter(name=_label(rival), showlegend=True, **_running_mean(saved))
    figure.update_yaxes(title="share of the rival's whole loss", tickformat=".1%")
    caption = "Summed over time. A steady rise is a lasting gain, and a step is one event."
    return chart("Stop loss saved against each rival", caption, figure)


def _equity(result: Reportable) -> str:
    figure = go.Figure()
    for side in (OURS, *PEERS):
        gains = [(one.sample.time, one.runs[side][0]["gain"]) for one in result.basket.values()]
        figure.add_scatter(name=side, **_running_mean(gains))
    figure.update_yaxes(title="sum of returns", tickformat=".0%")
    caption = "A long position sized by each forecast, with equal capital for each series."
    return chart("The position's return after costs", caption, figure)


def _running_mean(series: list[tuple[Times, Float64s]]) -> dict[str, object]:
    """The mean of the series' running sums, as a curve's x and y."""
    times = np.unique(np.concatenate([time for time, _ in series]))
    shown = times[np.unique(np.linspace(0, len(times) - 1, POINTS).astype(int))]
    sums = [np.append(0, np.nancumsum(v))[time.searchsorted(shown, "right")] for time, v in series]
    return {"x": list(map(iso, shown.tolist())), "y": np.mean(sums, axis=0)}


def _label(text: str) -> str:
    """Plotly reads tags in its labels."""
    return escape(text, quote=False)
