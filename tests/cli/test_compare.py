import html
import json

import pytest

from nextbar.bars import Bars
from nextbar.sources.simulated import simulated_bars
from tests.support.market import as_csv
from tests.support.running import nextbar

BARS = simulated_bars(900)
QUICK = ("--seeds", 3, "--iterations", 2_000)


@pytest.fixture
def file(tmp_path):
    return as_csv(BARS, tmp_path / "SIM_1h.csv")


def test_compare_prints_tables_and_writes_a_report_that_needs_no_network(tmp_path):
    file, report = as_csv(BARS, tmp_path / "A&B_1h.csv"), tmp_path / "report.html"
    done = nextbar("compare", file, *QUICK, "--report", report)
    assert done.returncode == 0, done.stderr
    assert "Return. Examples: 533 training, 178 validation, 178 unseen" in done.stdout
    assert "22 of 22 rounds" in done.stderr
    page = html.unescape(report.read_text(encoding="utf-8"))
    for label in ("Literal fast (the article's)", "Stable, entropy (nextbar's)", "SGD (backprop)"):
        assert done.stdout.count(label) == page.count(f"<th>{label}</th>") == 4
    assert "Conclusion\nReturn. The article's method against backprop" in done.stdout
    assert "<script" not in page


def test_an_input_that_leads_is_learned_and_the_same_seed_gives_the_same_errors(file, tmp_path):
    halved = BARS.values[1:] ** 0.5  # an exact copy would be refused for its stamps
    leader = as_csv(Bars(BARS.time[:-1], halved), tmp_path / "LEAD_1h.csv")

    def stable(*more):
        options = ("--target", "return", "--window", 3, "--hidden", 5, "--with", leader, "--json")
        found = json.loads(nextbar("compare", file, *QUICK, *options, *more).stdout)
        assert (list(found), found["return"]["network"]) == (["return"], [4, 5, 1])
        return found["return"]["methods"]["stable"]["unseen_error"]

    first = stable()
    assert first["median"] < 0.2
    assert first == stable() != stable("--seed", 1)


def test_a_file_of_closes_is_compared_on_its_returns_alone(tmp_path):
    values = BARS.values.copy()
    values[:, :3] = BARS.close[:, None]
    file = as_csv(Bars(BARS.time, values), tmp_path / "CLOSES_1h.csv")
    done = nextbar("compare", file, *QUICK, "--json")
    assert list(json.loads(done.stdout)) == ["return"]
    assert "the height hardly ever changes" in done.stderr
    refused = nextbar("compare", file, "--target", "height")
    assert refused.returncode == 1
    assert "nextbar: the height hardly ever changes" in refused.stderr
