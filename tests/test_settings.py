from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nextbar.errors import NextbarError
from nextbar.live.watchlist_manager import watchlist_of
from nextbar.settings import load

CONFIG = Path(__file__).parents[1] / "config"
GOOD = """\
port = 8001
nightly_hour = 4
window = 5
data_dir = "kept"

[[series]]
symbol = "ROSN"
source = "moex"
timeframes = ["1h", "1d"]
inputs = [
    "yahoo:BZ=F",
    "GC=F",
    { symbol = "RTS", source = "file", path = "rts.csv", timeframe = "1d" },
]
cost_bps = 10.0

[[series]]
symbol = "BTC/USDT"
source = "push"
calendar = "XNYS"
layers = [8]
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "nextbar.toml").write_text(GOOD)
    return tmp_path / "nextbar.toml"


def test_variables_override_the_file_and_flags_override_both(file, monkeypatch):
    assert load(file).port == 8001
    monkeypatch.setenv("NEXTBAR_PORT", "8002")
    assert (load(file, port=None).port, load(file, port=8003).port) == (8002, 8003)


def test_paths_in_the_file_are_beside_the_file(file):
    assert load(file).data_dir == file.parent / "kept"
    assert load(file).series[0].inputs[2].path == file.parent / "rts.csv"
    assert load(file, data_dir="here").data_dir == Path.cwd() / "here"


def test_a_file_saved_by_notepad_reads_the_same(file):
    clean = load(file)
    file.write_text(GOOD, encoding="utf-8-sig", newline="\r\n")
    assert load(file) == clean


def test_each_timeframe_becomes_a_series_with_its_inputs(file):
    hourly, daily, pushed = watchlist_of(load(file)).series
    assert list(map(str, daily.inputs)) == ["yahoo:BZ=F 1d", "yahoo:GC=F 1d", "file:RTS 1d"]
    assert [feed.timeframe for feed in hourly.inputs] == ["1h", "1h", "1d"]
    assert (hourly.config.window, hourly.config.cost, pushed.config.hidden) == (5, 0.001, (8,))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cost_bps", "cost", r"series\[1\].cost is not a setting"),
        ("nightly_hour", "nightly", "nightly is not a setting"),
        ('"1h"', '"3h"', r"timeframes\[1\] = '3h'.*'1wk'"),
        ('"1h"', '"1d"', "ROSN 1d is listed twice"),
        ("= 4", "= 24", "nightly_hour = 24.*23"),
        ("10.0", "nan", "cost_bps = nan"),
        ('"moex"', '"mex"', "'mex'; expected one of yahoo, moex"),
        ('"moex"', '"file"', "path"),
        ("XNYS", "XXXX", "XXXX"),
        ("8001", "", "not valid TOML.*line 1"),
        ('"GC=F"', '"push:ETH"', "list it as a series too"),
    ],
)
def test_a_mistake_names_the_setting_and_what_was_expected(file, old, new, message):
    file.write_text(GOOD.replace(old, new))
    with pytest.raises(NextbarError, match=message):
        watchlist_of(load(file))


def test_a_wrong_secret_is_not_repeated(file):
    file.write_text('token = ["hunter2"]')
    with pytest.raises(NextbarError, match="token") as caught:
        load(file)
    assert "hunter2" not in str(caught.value)


PIECES = [
    "",
    "[",
    "]",
    "[[",
    '"',
    "=",
    "\n",
    "{}",
    "[]",
    "-1",
    "1e999",
    "true",
    "\\u0000",
    "2020-01-01",
]


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(
            st.integers(0, len(GOOD)),
            st.integers(0, 9),
            st.sampled_from(PIECES) | st.text(max_size=3),
        ),
        min_size=1,
        max_size=2,
    )
)
def test_damage_gives_settings_or_a_message_and_never_a_traceback(file, edits):
    text = GOOD
    for at, length, piece in edits:
        text = text[:at] + piece + text[at + length :]
    file.write_text(text)
    try:
        outcome = watchlist_of(load(file))
    except NextbarError as error:
        outcome = str(error)
    assert outcome


@pytest.mark.parametrize("example", sorted(CONFIG.glob("*.toml")), ids=lambda path: path.name)
def test_the_example_watchlists_load(example):
    assert watchlist_of(load(example)).series
