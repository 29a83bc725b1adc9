import io
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

import nextbar
from nextbar import library
from nextbar.schema import TIMES
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import Timeframe
from tests.support.market import as_frame
from tests.support.running import nextbar as command

FRAME = as_frame(simulated_bars(420)).rename_axis("time")
FRAME["funding"] = np.random.default_rng(0).normal(0, 1e-4, len(FRAME))
PRICES = FRAME.drop(columns="funding")


def test_the_rows_are_those_that_the_command_writes(tmp_path):
    FRAME.to_csv(file := tmp_path / "X.csv")
    PRICES[["close"]].to_csv(other := tmp_path / "Y.csv")
    options = "--horizon", 7, "--retrain-every", 50, "--seed", 1, "--feature", "funding"
    done = command("replay", file, *options, "--with", other, "--out", tmp_path / "rows.csv")
    assert done.returncode == 0, done.stderr
    written = pd.read_csv(tmp_path / "rows.csv", parse_dates=TIMES, engine="pyarrow")
    keywords = {"horizon": 7, "retrain_every": 50, "seed": 1, "features": ["funding"]}
    for bars in (file, nextbar.read_bars(file, features=["funding"])):
        rows = nextbar.replay(bars, inputs=[PRICES["close"]], **keywords)
        pd.testing.assert_frame_equal(rows, written, check_exact=True, check_dtype=False)


def test_frames_of_yfinance_and_freqtrade_give_the_same_rows_and_are_not_changed():
    history = PRICES.rename(columns=str.title).tz_convert("Europe/London").rename_axis("Datetime")
    download = pd.concat({"SPY": history}, axis=1, names=["Ticker", "Price"]).swaplevel(axis=1)
    expected = nextbar.replay(PRICES, retrain_every=500)
    for frame in (history.assign(Dividends=0.0), download, PRICES.reset_index(names="date")):
        before = frame.copy(deep=True)
        pd.testing.assert_frame_equal(nextbar.replay(frame, retrain_every=500), expected)
        pd.testing.assert_frame_equal(frame, before)


def test_daily_bars_keep_their_dates_in_a_zone_west_of_greenwich():
    days = as_frame(simulated_bars(310, Timeframe.D1))
    local = days.tz_localize(None).tz_localize("America/New_York")
    bars = nextbar.read_bars(local)
    assert bars.index.tolist() == days.index.tolist()
    rows = nextbar.replay(bars, timezone="America/New_York")
    assert rows["bar_time"].tolist() == days.index[49:].tolist()


def test_the_evaluation_is_the_commands(tmp_path):
    as_frame(simulated_bars(1_500)).rename_axis("time").to_csv(file := tmp_path / "X.csv")
    (settings := tmp_path / "other.toml").write_text("seed = 2")
    printed = command("evaluate", file, "--horizon", 5, "--against", settings, "--json").stdout
    result = nextbar.evaluate(nextbar.read_bars(file), horizon=5, against={"seed": 2})
    assert result.to_json().strip() == printed.strip()


def test_an_unused_column_is_mentioned_once(caplog):
    nextbar.evaluate(as_frame(simulated_bars(1_500)).assign(funding=1.0), against={"seed": 2})
    assert caplog.text.count("funding") == 1


def test_only_long_work_shows_progress(monkeypatch):
    monkeypatch.setattr(sys, "stderr", errors := io.StringIO())
    for seconds, shown in ((1e9, False), (0, True)):
        monkeypatch.setattr(library, "QUIET_SECONDS", seconds)
        nextbar.replay(PRICES)
        assert ("420 of 420 bars" in errors.getvalue()) == shown


@pytest.mark.parametrize(
    ("bars", "keywords", "message"),
    [
        (PRICES[:49], {}, "49 closed bars, and at least 50"),
        (PRICES.drop(columns="high"), {}, "high"),
        (PRICES, {"features": "funding"}, "funding"),
        (PRICES, {"timeframe": "7m"}, "expected one of 1m"),
        (PRICES, {"timezone": "Mars"}, "not a time zone"),
        (PRICES, {"horizon": 0}, "horizons"),
        (PRICES, {"retrain_every": 0}, "retrain_every"),
        (PRICES, {"sede": 1}, "sede is not a setting"),
        (PRICES.to_numpy(), {}, "expected a DataFrame"),
    ],
)
def test_mistakes_raise_clear_errors(bars, keywords, message):
    with pytest.raises(nextbar.NextbarError, match=message):
        nextbar.replay(bars, **keywords)


def test_the_package_loads_the_numerics_only_when_they_are_used():
    code = "import sys, nextbar.client; assert not {'numba', 'fastapi'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_tutorial_runs():
    notebook = nbformat.read(Path(__file__).parents[2] / "examples" / "tutorial.ipynb", 4)
    NotebookClient(notebook, timeout=300).execute()
    *_, chart, _, verdict, _, book, _ = (cell.get("outputs") for cell in notebook.cells)
    lines = chart[-1]["data"]["application/vnd.plotly.v1+json"]["data"]
    assert [line["name"] for line in lines] == ["close", "stop", "target"]
    printed = "".join(output["text"] for output in verdict if output.get("name") == "stdout")
    assert "event_next" in printed
    assert "ATR" in printed
    assert any("volatility is 1.0%" in output.get("text", "") for output in book)
