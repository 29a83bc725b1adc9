"""The comparison as one HTML file: for each target, the error curves and the tables."""

from collections.abc import Iterator, Mapping
from html import escape

import plotly.graph_objects as go

from nextbar.article.summary import LEGEND, Summary, setting, tables
from nextbar.article.windows import Target
from nextbar.research import reports

_COLOURS = (*reports.COLOURS, "#0f172a")
_ERROR_TICKS = (0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10, 30, 100, 300, 1_000)


def comparison_report(title: str, summaries: Mapping[Target, Summary]) -> str:
    sections = [part for target, item in summaries.items() for part in _sections(target, item)]
    return reports.document(title, [f"<p>{escape(LEGEND)}</p>", *sections])


def _sections(target: Target, summary: Summary) -> Iterator[str]:
    explanation = f"{setting(summary)} Each band holds the middle half of the seeds."
    yield reports.chart(f"{target.capitalize()}: error curves", explanation, _curves(summary), 480)
    for table in tables(summary):
        yield f"<h3>{escape(table.title)}</h3>{reports.table(table.rows, table.header)}"


def _curves(summary: Summary) -> go.Figure:
    figure = go.Figure()
    for result, colour in zip(summary.methods.values(), _COLOURS, strict=True):
        shared = {"mode": "lines", "name": result.label, "legendgroup": result.label}
        band = [point.q25 for point in result.curve] + [point.q75 for point in result.curve[::-1]]
        figure.add_scatter(
            x=summary.checks + summary.checks[::-1],
            y=band,
            fill="toself",
            fillcolor=colour,
            opacity=0.12,
            line={"width": 0},
            showlegend=False,
            hoverinfo="skip",
            **shared,
        )
        medians = [point.median for point in result.curve]
        figure.add_scatter(x=summary.checks, y=medians, line={"color": colour}, **shared)
    figure.add_hline(1, line={"dash": "dot", "width": 1})
    figure.update_xaxes(type="log", dtick=1, title="iterations")
    figure.update_yaxes(type="log", tickvals=_ERROR_TICKS, title="validation error / naive")
    return figure
