"""The report of `replay` and `evaluate`: its charts, and what else its template shows."""

import numpy as np
import pandas as pd

from nextbar.bars import HIGH, LOW, Bars
from nextbar.research.comparison import BASKET, MEASURES, OURS
from nextbar.research.report.charts import Chart, Trace, log_axis, percent_axis, time_axis
from nextbar.research.report.page import render
from nextbar.research.report.touches import SIDES, by_period, seconds, worst_stretches
from nextbar.research.scoring import ATR_FORMS, bars_a_year

_COLOURS = {OURS: "blue", "long": "red", "short": "teal"} | dict(
    zip(ATR_FORMS, ("orange", "pink", "green"), strict=True)
)


def report(evaluation: object) -> str:
    """Only the templates read the `Evaluation`."""
    tools = (by_period, worst_stretches, price_chart, rate_chart, return_chart, years_of)
    named = {tool.__name__: tool for tool in tools}
    return render("evaluation.html", result=evaluation, BASKET=BASKET, MEASURES=MEASURES, **named)


def price_chart(prices: Bars, forecasts: pd.DataFrame, horizon: int, *, ranges: bool) -> Chart:
    """The price until the last forecast has ended, and every stop that was touched."""
    time = seconds(forecasts).to_numpy()
    first, last = prices.time.searchsorted(time[[0, -1]])
    prices = prices[first : last + horizon + 1]
    lows, highs = prices.values[:, LOW], prices.values[:, HIGH]
    traces = [Trace("Close", "ink", prices.time, prices.close)]
    if ranges:
        outline = np.r_[prices.time, prices.time[::-1]], np.r_[lows, highs[::-1]]
        traces.append(Trace("Low to high", "ink", *outline, "area"))
    for side in SIDES:
        stops, colour = forecasts[f"{side}_stop"].to_numpy(), _COLOURS[side]
        hit = forecasts[f"{side}_touched"].to_numpy() == 1
        traces.append(Trace(f"Stop of a {side}", f"{colour} thin", time, stops))
        traces.append(Trace(f"Touched ({hit.sum():,})", colour, time[hit], stops[hit], "dots"))
    levels = np.concatenate([np.asarray(trace.y) for trace in traces])
    return Chart(time_axis(prices.time), log_axis(levels), traces)


def rate_chart(periods: pd.DataFrame) -> Chart:
    time, rates = periods["time"], periods[["long_touched", "short_touched"]]
    traces = [Trace("The promise, 5%", "grey dashed", time, [0.05] * len(time))]
    for side in SIDES:
        points = _COLOURS[side], time, rates[f"{side}_touched"]
        traces += [Trace(f"{side.capitalize()}s", *points), Trace("", *points, "dots")]
    return Chart(time_axis(time), percent_axis(np.append(rates, 0.05)), traces)


def return_chart(returns: pd.DataFrame, peer: str) -> Chart:
    time, sums = seconds(returns), returns.cumsum()
    sides = {peer: sums["peer_net_return"], OURS: sums["net_return"]}
    traces = [Trace(name, _COLOURS[name], time, values) for name, values in sides.items()]
    return Chart(time_axis(time), percent_axis(sums), traces)


def years_of(returns: pd.DataFrame) -> float:
    return len(returns) / bars_a_year(seconds(returns).to_numpy())
