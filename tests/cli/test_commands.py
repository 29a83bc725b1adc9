import csv
import json

import numpy as np
import pytest

from nextbar.schema import FIELDS
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import Timeframe
from tests.support.market import as_csv, as_json
from tests.support.running import nextbar

BARS = simulated_bars(900)


@pytest.fixture
def file(tmp_path):
    return as_csv(BARS, tmp_path / "SIM_1h.csv")


def test_bars_prints_what_was_understood(file, tmp_path):
    naive = as_csv(BARS[:2], tmp_path / "naive.csv", offset="")
    assert nextbar("bars", file).stdout == file.read_text()
    moscow = nextbar("bars", naive, "--timezone", "Europe/Moscow", "--stamps", "close").stdout
    assert [line[:20] for line in moscow.splitlines()[1:]] == [
        "2019-12-31T20:00:00Z",
        "2019-12-31T21:00:00Z",
    ]


def test_a_coarser_timeframe_is_built_from_a_files_bars(file):
    first, *rest = csv.DictReader(nextbar("bars", file, "--timeframe", "4h").stdout.splitlines())
    assert len(rest) == 224
    assert float(first["close"]) == as_json(BARS[3:4])[0]["close"]
    assert float(first["high"]) == BARS.values[:4, 1].max()


def test_replay_prints_scores_and_the_same_seed_gives_the_same_bytes(file, tmp_path):
    outs = [tmp_path / name for name in ("a.csv", "b.csv", "c.csv")]
    for out, seed in zip(outs, (1, 1, 2), strict=True):
        done = nextbar("replay", file, "--retrain-every", 200, "--seed", seed, "--out", out)
    assert outs[0].read_bytes() == outs[1].read_bytes() != outs[2].read_bytes()
    rows = list(csv.DictReader(outs[0].read_text().splitlines()))
    assert list(rows[0]) == ["symbol", "timeframe", *FIELDS]
    assert (len(rows), rows[0]["symbol"]) == (851, "SIM")
    assert {row["origin"] for row in rows} == {"replay"}
    assert len({row["model"] for row in rows}) == 5
    assert {row["model"] for row in rows[:250]} == {"base-2019"}
    assert "Quantile loss" in done.stdout
    assert "900 of 900 bars" in done.stderr


def test_check_tells_a_learnable_return_from_noise(tmp_path):
    noise = as_csv(simulated_bars(5_000), tmp_path / "noise.csv")
    trend = as_csv(simulated_bars(5_000, autocorrelation=0.3), tmp_path / "trend.csv")
    verdicts = json.loads(nextbar("check", noise, "--json").stdout)
    assert (verdicts["return"]["feasible"], verdicts["height"]["feasible"]) == (False, True)
    words = nextbar("check", trend).stdout
    assert "Return: can be learned." in words
    assert "The smallest hidden layer" in words


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["replay", "missing.csv"], "missing.csv"),
        (["replay", "{file}", "--timezone", "Mars/Base"], "Mars/Base"),
        (["replay", "{file}", "--out", "{file}"], "this command reads"),
        (["replay", "{file}", "--out", "nowhere/f.csv"], "no folder"),
        (["replay", "{file}", "--cost-bps", "-1"], "cost_bps"),
        (["check", "{file}", "--timeframe", "1d"], "at least 50"),
        (["check", "{file}", "--timeframe", "5m"], "holds 1h bars"),
        (["check", "nasdaq:AAPL"], "nasdaq"),
        (["serve", "--config", "missing.toml"], "missing.toml"),
        (["serve", "{file}"], "is a file"),
        (["replay", "{file}", "--out", "f", "--report", "f"], "its own file"),
        (["backup", "copy.db"], "no store"),
    ],
)
def test_a_mistake_gets_one_message_and_no_traceback(file, arguments, cause):
    done = nextbar(*(item.format(file=file) for item in arguments), cwd=file.parent)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr


def test_intraday_files_are_never_joined_on_a_guessed_zone(file, tmp_path):
    naive = as_csv(BARS, tmp_path / "naive.csv", offset="")
    daily = as_csv(simulated_bars(60, Timeframe.D1), tmp_path / "daily.csv", offset="")
    assert "give --timezone" in nextbar("check", naive, "--with", file).stderr
    assert "give --with-timezone" in nextbar("check", file, "--with", naive).stderr
    told = nextbar("check", file, "--with", naive, "--with", daily, "--with-timezone", "UTC")
    assert told.returncode == 0


def test_the_report_is_one_offline_file_whose_equity_is_the_records(tmp_path):
    bars = simulated_bars(3_000, volatility=0.01, autocorrelation=0.4)
    file, report = as_csv(bars, tmp_path / "<i>.csv"), tmp_path / "report.html"
    done = nextbar(
        "replay", file, "--retrain-every", 1_000, "--report", report, "--out", tmp_path / "f.csv"
    )
    signals = np.array(
        [
            int(row["signal"])
            for row in csv.DictReader((tmp_path / "f.csv").read_text().splitlines())
        ]
    )[:-1]
    gains = signals * np.log(bars.close / bars.values[:, 0])[50:] - 0.001 * abs(signals)
    page = report.read_text()
    assert f"{np.count_nonzero(signals):,} at a cost of 10 bp" in page
    assert f"add up to {gains.sum():+.2%} after costs" in done.stdout
    assert f"add up to {gains.sum():+.2%} after costs" in page
    assert "<h1>&lt;i&gt;" in page
    assert "<script" not in page


def test_a_replay_at_a_horizon_scores_its_stops_and_no_direction(tmp_path):
    bars = simulated_bars(700)
    file, report, out = as_csv(bars, tmp_path / "x.csv"), tmp_path / "r.html", tmp_path / "f.csv"
    printed = nextbar("replay", file, "--horizon", 7, "--report", report, "--out", out).stdout
    rows = list(csv.DictReader(out.read_text().splitlines()))[:-7]
    touched = [
        bars.values[50 + n : 57 + n, 2].min() <= float(row["close"]) * np.exp(float(row["low_q50"]))
        for n, row in enumerate(rows)
    ]
    assert f"{np.mean(touched):.1%}" == printed.split("\n  nextbar ")[1].split()[4]
    assert "Against: ATR" in printed
    assert "Hit rate" not in printed
    assert "the price touches it within 7 bars" in report.read_text()


def test_commands_read_a_file_as_the_service_would_by_its_settings(tmp_path):
    file = as_csv(simulated_bars(1_300), tmp_path / "export.csv", offset="")
    (config := tmp_path / "nextbar.toml").write_text(
        '[[series]]\nsymbol = "OIL"\nsource = "file"\npath = "export.csv"\n'
        'timezone = "Asia/Dubai"\ntimeframes = ["4h"]\n'
    )
    lines = nextbar("bars", file, "--config", config).stdout.splitlines()
    assert (len(lines), lines[1][:20]) == (326, "2019-12-31T20:00:00Z")
    assert nextbar("check", "OIL", "--config", config).stdout.startswith("OIL 4h: 325 bars")
