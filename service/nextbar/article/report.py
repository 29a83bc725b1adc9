"""The comparison as one HTML file: the conclusion, then each target's error curves and tables."""

from collections.abc import Mapping

import numpy as np

from nextbar.article.summary import LEGEND, ROWS, Summary, conclusion, setting, tables
from nextbar.article.windows import Target
from nextbar.research.report.charts import Chart, Trace, log_axis
from nextbar.research.report.page import render

_COLOURS = ("ink", "red", "orange", "brown", "blue", "teal", "green", "purple")


def comparison_report(title: str, summaries: Mapping[Target, Summary]) -> str:
    words = {"title": title, "methods": ROWS, "legend": LEGEND}
    parts = {"conclusion": conclusion, "setting": setting, "curves": _curves, "tables": tables}
    return render("compare.html", summaries=summaries, **words, **parts)


def _curves(summary: Summary) -> Chart:
    """The scale ends at the middle method's worst error, so a diverging one cannot stretch it."""
    checks, traces, medians = summary.checks, [], []
    for result, colour in zip(summary.methods.values(), _COLOURS, strict=True):
        quartiles = np.array([list(vars(point).values()) for point in result.curve], float)
        low, median, high = np.where(np.isnan(quartiles), np.inf, quartiles).T
        traces.append(Trace("", colour, checks + checks[::-1], [*low, *high[::-1]], "area"))
        traces.append(Trace(result.label, colour, checks, median))
        medians.append(median)
    errors = log_axis([np.min(medians), np.median(np.max(medians, axis=1)), 1])
    return Chart(
        log_axis(checks), errors, [*traces, Trace("", "grey dashed", checks, [1] * len(checks))]
    )
