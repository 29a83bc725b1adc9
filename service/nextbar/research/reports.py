"""One HTML file that holds its charts and their script, so that it opens with no network."""

from collections.abc import Iterable, Sequence
from html import escape

import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

COLOURS = ("#2563eb", "#ea580c", "#059669", "#9333ea", "#dc2626", "#64748b", "#ca8a04")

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
