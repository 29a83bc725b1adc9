import json
import re

import pytest

from nextbar.sources.simulated import simulated_bars
from tests.support.market import as_csv
from tests.support.running import nextbar


@pytest.fixture
def files(tmp_path):
    names = ("A_1h.csv", "<b>B_1h.csv")
    return [as_csv(simulated_bars(900, seed=n), tmp_path / name) for n, name in enumerate(names)]


def test_a_basket_gets_a_table_a_verdict_and_an_offline_report(files, tmp_path):
    report = tmp_path / "report.html"
    printed = nextbar("evaluate", *files, "--horizon", 7, "--report", report).stdout
    assert "2 series: 1,688 forecasts of the next 7 bars" in printed
    assert "Retrained sparsely" in printed
    assert "the strongest of three forms of ATR" in printed
    page = report.read_text()
    assert page.count("Did the stops keep their promise?") == 3
    assert "&lt;b&gt;B 1h" in page
    assert not re.search(r"<b>B|<script|src=", page)


@pytest.mark.parametrize(
    "settings", ["layers = [4]", '[[series]]\nsymbol = "ANY"\nsource = "push"\nlayers = [4]']
)
def test_other_settings_apply_to_a_whole_basket_of_files(files, tmp_path, settings):
    other = tmp_path / "other.toml"
    other.write_text(settings)
    result = json.loads(nextbar("evaluate", *files, "--against", other, "--json").stdout)
    rows = [
        r for r in result["table"] if (r["rival"], r["measure"]) == ("other settings", "stop_loss")
    ]
    assert [row["series"] for row in rows] == ["(basket)", "A 1h", "<b>B 1h"]
    assert all(row["ours"] != row["theirs"] and row["low"] < row["high"] for row in rows)


def test_a_replay_of_a_basket_writes_the_same_report(files, tmp_path):
    report = tmp_path / "report.html"
    nextbar("replay", *files, "--retrain-every", 1_000, "--report", report)
    page = report.read_text()
    assert "The book: all instruments together" in page
    assert page.count("0 at a cost of 10 bp") >= 2
