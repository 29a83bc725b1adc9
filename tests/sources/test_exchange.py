"""The real ccxt against stand-ins: what is fetched, and what is said when it cannot be."""

import logging
import subprocess
import sys

import numpy as np
import pytest

from nextbar.errors import NextbarError
from nextbar.ingest.fetching.subscription import fetch_history
from nextbar.markets import Market
from nextbar.settings import Settings, checked
from nextbar.sources.catalogue import sources_of
from nextbar.sources.protocol import Blocked, SourceError, Throttled, Unreachable
from nextbar.timeframes import DAY, HOUR, MINUTE, Timeframe
from tests.support.clock import ManualClock, at
from tests.support.collecting import Rig, feed
from tests.support.exchanges import Binance, Kraken, Okx, candles, standing_in

PAIR = "BTC/USDT"


@pytest.fixture
def clock():
    return ManualClock(at("2025-03-04T15:20:30Z"))


@pytest.fixture(params=[Binance, Kraken, Okx])
def exchange(request, clock):
    with standing_in(request.param, clock) as stand_in:
        yield stand_in


def only(*kinds):
    return pytest.mark.parametrize("exchange", kinds, indirect=True)


def sources(exchange, **table):
    return sources_of(checked(Settings, {"exchanges": {exchange.name: exchange.table | table}}))


def history(exchange, timeframe, symbol=PAIR, **table):
    source = sources(exchange, **table)[exchange.name]
    return fetch_history(source, symbol, Timeframe(timeframe), exchange.clock())


@pytest.fixture
def rig(exchange, clock):
    rig = Rig(sources(exchange), clock)
    yield rig
    rig.collector.close()


def test_history_is_paged_through_without_the_forming_candle(exchange):
    bars = history(exchange, "1h").bars
    count = 719 if exchange.name == "kraken" else 4_999
    opens = at("2025-03-04T15:00Z") - HOUR * np.arange(count, 0, -1)
    np.testing.assert_array_equal(bars.time, opens)
    np.testing.assert_array_equal(bars.values, candles(PAIR, opens, HOUR).values)
    pages = sum(bool(request.query.keys() & {"interval", "bar"}) for request in exchange.requests)
    assert pages == {"binance": 5, "kraken": 1, "okx": 17}[exchange.name]


def test_a_young_pair_is_found_after_the_empty_pages(exchange):
    exchange.listed = at("2025-03-01T00:00Z")
    bars = history(exchange, "1h").bars
    assert (bars.time[0], len(bars)) == (exchange.listed, 3 * 24 + 15)


@only(Binance, Okx)
def test_a_perpetual_is_not_its_spot_pair(exchange):
    exchange.pairs.append("BTC/USDT:USDT")
    bars = history(exchange, "1d", "BTC/USDT:USDT").bars
    np.testing.assert_array_equal(bars.values, candles("BTC/USDT:USDT", bars.time, DAY).values)
    assert len(bars) > 2_000


def test_a_timeframe_that_the_exchange_lacks_is_built(exchange):
    bars = history(exchange, "10m").bars
    assert bars.time[-1] == at("2025-03-04T15:10Z")
    first, second = candles(PAIR, bars.time[-1] + np.array([0, 300]), 300).values
    high, low = max(first[1], second[1]), min(first[2], second[2])
    assert bars.values[-1].tolist() == [first[0], high, low, second[3], first[4] + second[4]]


@only(Okx)
def test_a_day_that_starts_at_16_utc_closes_then(exchange, clock):
    rig = Rig(sources(exchange, options={"fetchOHLCV": {"timezone": "HK"}}), clock)
    daily = feed(PAIR, "1d", "okx")
    rig.follow(daily)
    assert rig.store.stored[daily].time[-1] == at("2025-03-03T00:00Z")
    rig.run_until("2025-03-04T16:01Z")
    rig.collector.close()
    arrived, row = rig.store.first[daily][at("2025-03-04T00:00Z")]
    assert arrived == at("2025-03-04T16:00:02Z")
    assert row.tolist() == candles(PAIR, [at("2025-03-03T16:00Z")], DAY).values[0].tolist()
    assert rig.store.markets[daily] == Market("Etc/GMT-8", "24/7")


@only(Kraken)
def test_a_week_that_starts_on_thursday_closes_then(rig):
    weekly = feed(PAIR, "1wk", "kraken")
    rig.follow(weekly)
    rig.run_until("2025-03-07T00:00Z")
    assert rig.store.first[weekly][at("2025-02-27T00:00Z")][0] == at("2025-03-06T00:00:02Z")


@only(Binance)
def test_weeks_that_start_on_sunday_are_built_from_days(exchange):
    exchange.week_start = 3 * DAY
    bars = history(exchange, "1wk").bars
    assert bars.time[-1] == at("2025-02-24T00:00Z")
    assert bars.close[-1] == candles(PAIR, [at("2025-03-02T00:00Z")], DAY).close[0]


def test_a_candle_is_not_taken_while_the_exchange_still_forms_it(exchange, rig):
    minutes, opens = feed(PAIR, "1m", exchange.name), at("2025-03-04T15:20Z")
    rig.follow(minutes)
    exchange.lag = 5  # or our clock is ahead
    rig.run_until("2025-03-04T15:23:30Z")
    for time in range(opens, opens + 3 * MINUTE, MINUTE):
        arrived, row = rig.store.first[minutes][time]
        assert arrived == time + MINUTE + 7
        assert row.tolist() == candles(PAIR, [time], MINUTE).values[0].tolist()


@only(Binance, Kraken)
@pytest.mark.parametrize(("timeframe", "ahead"), [("1m", 30), ("1m", 200), ("10m", 200)])
def test_a_fast_clock_closes_no_candle_early(exchange, rig, clock, timeframe, ahead):
    exchange.clock = lambda: clock() - ahead
    series, length = feed(PAIR, timeframe, exchange.name), Timeframe(timeframe).seconds
    rig.follow(series)
    start = clock.now
    rig.run_until(start + 3 * length + ahead)
    live = {time: first for time, first in rig.store.first[series].items() if first[0] > start}
    assert len(live) >= 3
    for opens, (arrived, row) in live.items():
        assert 0 <= arrived - ahead - (opens + length) <= 3
        assert row[3] == candles(PAIR, [opens], length).close[0]


@only(Binance)
@pytest.mark.parametrize("ahead", [0, 30])
def test_a_thin_pairs_last_candle_closes_by_the_exchanges_time(exchange, rig, clock, ahead):
    opens, rows = at("2025-03-04T15:21Z"), exchange.rows
    exchange.clock = lambda: clock() - ahead
    exchange.rows = lambda *asked: [row for row in rows(*asked) if row[0] <= opens]
    rig.follow(minutes := feed(PAIR, "1m", "binance"))
    rig.run_until("2025-03-04T15:24Z")
    arrived, row = rig.store.first[minutes][opens]
    assert 20 <= arrived - ahead - (opens + MINUTE) <= 22
    assert row.tolist() == candles(PAIR, [opens], MINUTE).values[0].tolist()


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        (429, Throttled, "raise rateLimit"),
        (451, Blocked, "Use an exchange that serves it"),
        (403, Blocked, "because of its country"),
        (503, Unreachable, "down or under maintenance"),
        ("drop", Unreachable, "Check the network"),
    ],
)
def test_a_refusal_has_its_cause_and_remedy(exchange, fault, kind, words):
    exchange.fault = fault
    with pytest.raises(kind, match=words):
        history(exchange, "1h")


@only(Binance)
def test_a_ban_is_waited_out_for_as_long_as_the_exchange_says(exchange, rig, clock):
    rig.follow(feed(PAIR, "1m", "binance"))
    exchange.fault, exchange.retry_after = 418, 600
    rig.run_until(clock.now + 10 * MINUTE)
    assert [request.status for request in exchange.requests].count(418) == 1


def test_a_delisting_is_named_and_the_other_pairs_go_on(exchange, rig):
    gone, kept = (feed(pair, "1m", exchange.name) for pair in exchange.pairs)
    rig.follow(gone, kept)
    exchange.delisted[PAIR] = at("2025-03-04T15:20:31Z")
    rig.run_until("2025-03-04T15:35:30Z")
    assert "delisted" in rig.collector.health(gone).error
    assert "remove the series" in rig.collector.health(gone).error.lower()
    assert rig.store.stored[kept].time[-1] == at("2025-03-04T15:34Z")


def test_a_pair_that_is_listed_later_is_found(exchange, rig, clock):
    new = feed("NEW/USDT", "1h", exchange.name)
    rig.follow(new)
    assert "does not list NEW/USDT. Spell it as ccxt does" in rig.collector.health(new).error
    exchange.pairs.append("NEW/USDT")
    rig.run_until(clock.now + 4 * MINUTE)
    assert len(rig.store.stored[new]) > 700


@only(Binance)
@pytest.mark.parametrize("fault", [400, 401, 429, 451, 500, "drop"])
def test_secrets_reach_no_message(exchange, fault, caplog, capsys):
    exchange.fault = fault
    table = {"proxyUrl": f"{exchange.url}/hunter2/", "headers": {"Key": "hunter2"}, "verbose": True}
    with caplog.at_level(logging.DEBUG, "ccxt"), pytest.raises(SourceError) as raised:
        history(exchange, "1h", **table)
    assert raised.value.__suppress_context__
    assert "hunter2" not in f"{raised.value!r} {caplog.text} {capsys.readouterr()}"


def test_secrets_reach_no_error_of_the_settings():
    assert "hunter2" not in repr(checked(Settings, {"exchanges": {"okx": {"secret": "hunter2"}}}))
    for wrong in ("hunter2", {"okx": "hunter2"}, {"okk": {"secret": "hunter2"}}):
        with pytest.raises(NextbarError, match="exchanges") as raised:
            checked(Settings, {"exchanges": wrong})
        assert "hunter2" not in str(raised.value)


def test_an_unknown_source_is_told_from_a_missing_extra(monkeypatch):
    with pytest.raises(NextbarError, match=r"expected one of yahoo, .* but has kraken"):
        checked(Settings, {"series": [{"symbol": PAIR, "source": "krakn"}]})
    with pytest.raises(NextbarError, match="no exchange of that id"):
        sources_of(Settings())["Exchange"]
    with pytest.raises(NextbarError, match="no candles for bitflyer"):
        sources_of(Settings())["bitflyer"]
    monkeypatch.setitem(sys.modules, "ccxt", None)
    with pytest.raises(NextbarError, match=r"pip install 'nextbar\[ccxt\]'"):
        checked(Settings, {"series": [{"symbol": PAIR, "source": "kraken"}]})


def test_ccxt_is_not_imported_until_an_exchange_is_named():
    program = (
        "import sys; from nextbar.sources.catalogue import Settings, sources_of\n"
        "sources_of(Settings(series=[{'symbol': 'SPY'}])); assert 'ccxt' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
