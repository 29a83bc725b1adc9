"""The reports of `evaluate`, `replay` and `compare`, opened as files on a phone and a desktop."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import nextbar
from nextbar.article.methods import Task
from nextbar.article.report import comparison_report
from nextbar.article.summary import Spread, summarise
from nextbar.article.tuning import compare
from nextbar.article.windows import parts_of
from nextbar.research.comparison import OURS, Scored
from nextbar.research.evaluation import Evaluation
from nextbar.research.report.charts import Chart, Trace, percent_axis
from nextbar.research.report.touches import worst_stretches
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import Timeframe


@pytest.fixture(scope="module")
def result():
    """The first series has stops that are half too tight, and the second has a hole."""
    frames = {}
    for seed, name in enumerate(("TIGHT", "<i>HOLE")):
        bars = simulated_bars(900, Timeframe.D1, seed=seed)
        times = pd.to_datetime(bars.time, unit="s", utc=True)
        frames[name] = pd.DataFrame(bars.values[:, :4], times, ["open", "high", "low", "close"])
    frames[name] = frames[name].drop(times[500:530])
    basket = nextbar.evaluate(frames, horizon=5).basket
    one = basket["TIGHT"]
    tight = one.forecasts[OURS].copy()
    tight["low_quantiles"] /= 2
    return Evaluation(basket | {"TIGHT": Scored.of(one.dataset, one.sample, tight)}, 5, None)


@pytest.fixture(params=[(390, "dark"), (1280, "light")], ids=str)
def read(browser, tmp_path, request):
    """Any report must fit the width, follow the theme, and neither run nor fetch anything."""
    width, theme = request.param
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=theme)
    asked = []
    page.on("request", lambda one: asked.append(one.url))

    def open_report(html):
        (file := tmp_path / "report.html").write_text(html, encoding="utf-8")
        page.goto(file.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator("script, button, form, a:not([href^='#'])").count() == 0
        assert asked == [file.as_uri()]
        paper = page.evaluate("getComputedStyle(document.documentElement).backgroundColor")
        assert (paper == "rgb(255, 255, 255)") == (theme == "light")
        return page

    yield open_report
    page.close()


def heights(path):
    """Of a line's points, from 0 at the foot of its chart to 100 at the top."""
    return 100 - np.array(path.get_attribute("d")[1:].split()[1::2], float) / 10


def test_a_trader_is_told_of_missed_stops_and_of_faults_in_the_data(read, result):
    page = read(result.to_html())
    first = page.locator(".verdict").first
    assert first.bounding_box()["y"] < 150
    assert "stops missed in TIGHT" in first.inner_text()
    assert "longs missed their promise" in page.locator("#series-1 + div .bad").first.inner_text()
    assert "2021-05-14 to 2021-06-14" in page.locator(".fault").first.inner_text()
    assert page.locator("#series-2").inner_text() == "<i>HOLE"
    text = page.inner_text("body")
    assert "No clear difference" in text
    assert not re.search(r"No better|\bnan\b", text)
    dots = page.locator("figure", has_text="The price and").first.locator("path.red.dots")
    assert dots.get_attribute("d").count("M") == result.bars("TIGHT")["long_touched"].sum()


def test_returns_end_where_the_table_says_in_fixed_colours_and_a_swipe_scrolls(read, result):
    page, colours = read(result.to_html()), set()
    figures = page.locator("figure", has_text="Return after costs").all()
    rows = page.locator("tr", has_text="not compounded").all()
    for figure, row, verdict in zip(figures, rows, result.verdicts.values(), strict=True):
        ticks = figure.locator(".y").all()
        places = [float(tick.evaluate("one => parseFloat(one.style.bottom)")) for tick in ticks]
        scale = np.polyfit(places, [float(tick.text_content()[:-1]) for tick in ticks], 1)
        years = float(re.search(r"after (\S+) years", figure.locator("+ p").inner_text())[1])
        cells = row.locator("td").all_inner_texts()
        lines = figure.locator("path").all()[::-1]
        for line, name, cell in zip(lines, (OURS, verdict.peer), cells, strict=False):
            end = np.polyval(scale, heights(line)[-1])
            assert end / years == pytest.approx(float(cell[:-1]), abs=0.15)
            colours.add((name, line.evaluate("one => getComputedStyle(one).stroke")))
    assert len(colours) == len(dict(colours)) == len({colour for _, colour in colours})

    figure.scroll_into_view_if_needed()
    box, before = figure.bounding_box(), page.evaluate("scrollY")
    fingers = page.context.new_cdp_session(page)
    for step, kind in enumerate(("touchStart", "touchMove", "touchMove", "touchMove")):
        point = {"x": 200, "y": box["y"] + 90 + 30 * step}
        fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    page.wait_for_function("before => scrollY < before", arg=before)


def test_compare_gives_its_answer_and_a_diverging_curve_flattens_no_other(read, result):
    examples = parts_of(result.basket["TIGHT"].dataset.log_returns(), "height", 4)
    summary = summarise(compare(Task(examples, 4, 500), seeds=3))
    wild = [Spread(*[10.0**n] * 3) for n in range(len(summary.checks))]
    summary.methods["literal_full_step"] = replace(summary.methods["literal"], curve=wild)
    page = read(comparison_report("X", {"height": summary}))
    assert "The article's method against backprop: " in page.inner_text(".verdict")
    assert {"Literal fast (the article's)", "Adam (backprop)"} < {
        *page.locator("th").all_inner_texts()
    }
    lines = [heights(path) for path in page.locator("path.line:not(.dashed)").all()]
    assert lines[0][-1] > 100
    assert np.ptp(np.clip(lines[1:], 0, 100)) > 50


def test_the_worst_stretches_are_the_clusters_of_touches():
    bars = pd.DataFrame(0, range(500), ["long_touched", "short_touched"])
    bars.loc[[3, *range(200, 210), 230], "long_touched"] = 1
    bars.loc[495:, "short_touched"] = 1
    found = [(s.side, *s.bars.index[[0, -1]], s.touches) for s in worst_stretches(bars, 5)]
    assert found == [("long", 200, 230, 11), ("short", 495, 499, 5), ("long", 3, 3, 1)]


def test_a_long_line_is_thinned_and_keeps_its_spike():
    x, y = np.linspace(0, 1, 200_000), np.zeros(200_000)
    y[123_457] = 1
    chart = Chart(percent_axis(x), percent_axis(y), [Trace("", "ink", x, y)])
    path = chart.path(chart.traces[0])
    assert len(path) < 8_000
    assert len(set(path.split()[1::2])) == 2
