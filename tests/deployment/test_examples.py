import math
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from nextbar.client import Row
from nextbar.files import read_bars
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import Timeframe
from tests.support.running import environment, pushed, serving, settings_for
from tests.support.shared import DATA, needs_data

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


def real(name, count):
    return pytest.param(
        lambda: read_bars(DATA / "bars" / name).bars[-count:], marks=needs_data, id=name
    )


def simulated(timeframe):
    options = {"volatility": 0.01, "autocorrelation": 0.4}
    return pytest.param(lambda: simulated_bars(3_000, timeframe, **options), id="simulated")


def test_the_polling_bot_acts_once_on_each_forecast(tmp_path, clock):
    bars, command = simulated_bars(302), [sys.executable, EXAMPLES / "polling_bot.py", "X", "1h"]
    with (
        serving(settings_for(tmp_path), clock) as served,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=environment(NEXTBAR_URL=served.url)
        ) as bot,
    ):
        try:
            for count, hour in ((300, 12), (301, 13), (302, 14)):
                served.push(bars[:count])
                assert bot.stdout.readline().startswith(f"2020-01-13 {hour}:00 closes at")
        finally:
            bot.terminate()


def test_the_polling_bot_gives_a_signal_its_stop(tmp_path, clock, capsys):
    with serving(settings_for(tmp_path), clock) as served:
        row = Row.from_json(served.push(simulated_bars(300)).json() | {"signal": -1})
    runpy.run_path(str(EXAMPLES / "polling_bot.py"))["act"](row)
    assert f"stop at {row.close * math.exp(row.high_q95):.6g}" in capsys.readouterr().out


@pytest.mark.parametrize("bars", [real("ROSN_1h.csv.gz", 3_000), simulated(Timeframe.H1)])
def test_the_backtest_runs_against_a_live_instance(tmp_path, clock, bars):
    with serving(settings_for(tmp_path), clock) as served:
        served.push(bars())
        command = [sys.executable, EXAMPLES / "sized_backtest.py", "X", "1h"]
        done = subprocess.run(
            command, capture_output=True, text=True, env=environment(NEXTBAR_URL=served.url)
        )
    assert done.returncode == 0, done.stderr
    assert int(re.search(r"# Trades +(\d+)", done.stdout)[1]) > 50


def test_the_manuals_stops_and_sizes_run_as_written(tmp_path, clock, monkeypatch, capsys):
    names = {}
    with serving(settings_for(tmp_path, pushed("SIM-TREND", "5m")), clock) as served:
        served.push(simulated_bars(320, Timeframe.M5, volatility=0.004), "SIM-TREND", "5m")
        sent = served.http.get("/v1/forecasts/SIM-TREND/5m?horizon=20").json()
        monkeypatch.setenv("NEXTBAR_URL", served.url)
        for page in ("README.md", "docs/bots.md"):
            blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
            [code] = [block for block in blocks if "stop_price" in block]
            exec(code, names)
    assert names["stop"] == pytest.approx(sent["close"] * math.exp(sent["low_q05"]))
    assert names["size"] == pytest.approx(0.005 / sent["volatility"])
    assert f"stop at {names['stop']:.2f}" in capsys.readouterr().out
    stop = names["candles"]["stop"].iloc[-1]
    assert stop == pytest.approx(sent["close"] * math.exp(sent["high_q95"]))


def test_the_book_keeps_to_its_target_and_knows_only_the_past(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["book_backtest.py"])
    names = runpy.run_path(str(EXAMPLES / "book_backtest.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed.startswith("Simulated bars")
    assert 9 < float(re.search(r"Volatility: (.*?)%", printed)[1]) < 11
    frames = {symbol: bars[:150] for symbol, bars in names["simulated_frames"]().items()}
    assert names["equity_curve"](frames).tolist() == pytest.approx(names["equity"][:50].tolist())
