"""Commands on the symbols of Yahoo, MOEX and an exchange, through their real client libraries."""

import csv
import json
from functools import partial
from typing import NamedTuple

import pytest

from nextbar.errors import NextbarError
from nextbar.timeframes import DAY
from tests.support import exchanges, moex
from tests.support.clock import ManualClock, at
from tests.support.running import nextbar_here
from tests.support.yahoo import StandInYahoo

NOW = at("2025-10-08T15:50Z")
run = partial(nextbar_here, ManualClock(NOW))


class Named(NamedTuple):
    """Two symbols of a source, and the first one's newest closed hour."""

    what: str
    other: str
    newest: str


SOURCES = {
    "yahoo": Named("ACME", "yahoo:OTHER", "2025-10-08T14:30:00Z"),
    "moex": Named("moex:ROSN", "moex:RTSI", "2025-10-08T14:00:00Z"),
    "binance": Named("binance:BTC/USDT:USDT", "binance:ETH/USDT", "2025-10-08T14:00:00Z"),
}


@pytest.fixture(params=SOURCES)
def named(request, monkeypatch):
    clock, pairs = ManualClock(NOW), ["BTC/USDT:USDT", "ETH/USDT"]
    stand_in = {
        "yahoo": lambda: StandInYahoo(clock, NOW - 140 * DAY),
        "moex": lambda: moex.standing_in(clock, monkeypatch),
        "binance": lambda: exchanges.standing_in(
            exchanges.Binance, clock, pairs=pairs, listed=NOW - 30 * DAY
        ),
    }
    with stand_in[request.param]() as running:
        if request.param == "binance":
            monkeypatch.setenv("NEXTBAR_EXCHANGES", json.dumps({"binance": running.table}))
        yield SOURCES[request.param]


def rows_of(text):
    return list(csv.DictReader(text.splitlines()))


def replayed(folder, *arguments):
    run("replay", *arguments, "--retrain-every", 1_000, "--out", folder / "rows.csv")
    return rows_of((folder / "rows.csv").read_text())


def test_bars_ends_with_the_newest_closed_one_and_replay_forecasts_each(named, tmp_path):
    bars = rows_of(run("bars", named.what, "--timeframe", "1h"))
    assert bars[-1]["time"] == named.newest
    rows = replayed(tmp_path, named.what, "--timeframe", "1h")
    assert len(rows) > 300
    assert [(row["bar_time"], float(row["close"])) for row in rows] == [
        (bar["time"], float(bar["close"])) for bar in bars[49:]
    ]


def test_check_uses_an_input(named):
    alone, joined = (
        json.loads(run("check", named.what, "--timeframe", "1h", "--json", *more))
        for more in ((), ("--with", named.other))
    )
    assert 0 < joined["height"]["error_ratio"] != alone["height"]["error_ratio"]


def test_replay_takes_a_listed_series_settings(named, tmp_path):
    source, _, symbol = named.what.partition(":") if ":" in named.what else ("yahoo", "", "ACME")
    config = tmp_path / "nextbar.toml"
    config.write_text(
        f'[[series]]\nsymbol = "{symbol}"\nsource = "{source}"\ntimeframes = ["1h"]\n'
        f'inputs = ["{named.other}"]\nseed = 3'
    )
    flags = ("--timeframe", "1h", "--with", named.other, "--seed", 3)
    assert replayed(tmp_path, symbol, "--config", config) == replayed(tmp_path, named.what, *flags)


def test_evaluate_scores_a_basket(named):
    result = json.loads(run("evaluate", named.what, named.other, "--timeframe", "1h", "--json"))
    assert len({row["series"] for row in result["table"]} - {"(basket)"}) == 2
    assert all(row["ours"] > 0 for row in result["table"] if row["measure"] == "stop_loss")


@pytest.mark.parametrize(
    ("what", "words"), [("krakn:BTC/USD", "but has kraken"), ("push:X", "no bars can be fetched")]
)
def test_a_source_that_cannot_be_fetched_from_is_refused(what, words):
    with pytest.raises(NextbarError, match=words):
        run("bars", what)
