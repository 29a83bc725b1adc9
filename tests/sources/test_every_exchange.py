"""ccxt's real requests and parsers for eleven exchanges, against their windows and limits."""

import zlib
from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest

from nextbar.errors import NextbarError
from nextbar.ingest.fetching.subscription import fetch_history
from nextbar.markets import Market
from nextbar.sources import exchange
from nextbar.sources.exchange import ExchangeSource
from nextbar.sources.protocol import Blocked, Reply, native_timeframe
from nextbar.timeframes import DAY, HOUR, MINUTE, WEEK, Timeframe
from tests.support import candle_apis as apis
from tests.support.candle_apis import INVERSE, LINEAR, SPOT, serving
from tests.support.clock import ManualClock, at
from tests.support.collecting import Rig, feed
from tests.support.exchanges import candles

NOW = at("2025-03-04T15:20:30Z")
HISTORY_BARS = 1_600  # more than the largest page that ccxt sends as a window
MARKETS = [
    (apis.Binance, SPOT),
    (apis.Binance, LINEAR),
    (apis.Binance, INVERSE),
    (apis.Bybit, SPOT),
    (apis.Okx, SPOT),
    (apis.Kraken, SPOT),
    (apis.Coinbase, SPOT),
    (apis.Kucoin, SPOT),
    (apis.Gate, SPOT),
    (apis.Bitget, SPOT),
    (apis.Bitget, LINEAR),
    (apis.Bitstamp, SPOT),
    (apis.Bitfinex, SPOT),
    (apis.Hyperliquid, LINEAR),
]


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(exchange, "HISTORY_BARS", HISTORY_BARS)
    return ManualClock(NOW)


def rig_for(api):
    return Rig({api.name: ExchangeSource(api.name, {})}, api.clock)


def summed(symbol, opens, length, part):
    parts = (opens[:, None] + np.arange(0, length, part)).ravel()
    first, high, low, last, volume = candles(symbol, parts, part).values.T.reshape(
        5, len(opens), -1
    )
    return np.column_stack([first[:, 0], high.max(1), low.min(1), last[:, -1], volume.sum(1)])


@pytest.mark.parametrize("timeframe", Timeframe)
@pytest.mark.parametrize(("kind", "symbol"), MARKETS)
def test_history_and_the_next_bar_are_right_and_within_the_limit(kind, symbol, timeframe, clock):
    length = timeframe.seconds
    with serving(kind, clock, symbol, listed=at("2021-07-14T00:00Z")) as api:
        source, series = ExchangeSource(api.name, {}), feed(symbol, timeframe, api.name)
        rig = Rig({api.name: source}, clock)
        with closing(rig.collector):
            rig.follow(series)
            assert rig.collector.health(series).error is None
            newest = int(rig.store.stored[series].time[-1])
            assert newest + length <= NOW < newest + 2 * length
            rig.run_until(newest + 2 * length + 5)
    bars, part = rig.store.stored[series], native_timeframe(source, timeframe).seconds
    if kind is apis.Bitstamp:
        part = min(part, DAY)
    reach = 720 if kind is apis.Kraken else HISTORY_BARS
    assert 0 <= bars.time[0] - max(api.listed, NOW - reach * part) <= length
    np.testing.assert_array_equal(bars.time, np.arange(bars.time[0], newest + length + 1, length))
    np.testing.assert_allclose(bars.values, summed(symbol, bars.time, length, part), rtol=1e-12)
    for (time, share), (following, _) in pairwise(api.requests):
        assert following - time >= share - 1e-4


@pytest.mark.parametrize("timeframe", [Timeframe.D1, Timeframe.W1])
@pytest.mark.parametrize("days", [20, 110, 200])
def test_a_listing_is_found_in_a_window_that_ccxt_cuts(timeframe, days, clock):
    with serving(apis.Bitget, clock, LINEAR, listed=NOW - days * DAY) as api:
        bars = fetch_history(ExchangeSource("bitget", {}), LINEAR, timeframe, NOW).bars
    assert 0 <= bars.time[0] - api.listed < timeframe.seconds
    assert len(bars) == (NOW - bars.time[0]) // timeframe.seconds


def test_pages_of_any_size_reach_the_present_across_a_halt(clock):
    with serving(apis.Binance, clock) as api:
        answer, halt = api.answer, range(NOW - 1300 * HOUR, NOW - 150 * HOUR)
        api.answer = lambda path, query: answer(path, query)[:7]
        api.traded = lambda opens: opens not in halt
        bars = fetch_history(ExchangeSource("binance", {}), SPOT, Timeframe.H1, NOW).bars
    assert (len(bars), bars.time[-1]) == (449, at("2025-03-04T14:00Z"))


@pytest.mark.parametrize(
    ("timeframe", "step", "words"),
    [("1wk", 3 * DAY, "3 days"), ("1d", WEEK, "7 days"), ("1h", 30 * MINUTE, "0:30:00")],
)
def test_no_source_has_bars_of_another_length_stored(timeframe, step, words):
    class Source:
        def fetch(self, symbol, *_):
            opens = (NOW // step - np.arange(200, 0, -1)) * step
            return Reply(candles(symbol, opens, step), Market("UTC", "24/7"))

    with pytest.raises(NextbarError, match=f"not {timeframe} bars: most are {words}"):
        fetch_history(Source(), SPOT, Timeframe(timeframe), NOW)


@pytest.mark.parametrize("timeframe", ["1m", "2m"])
def test_a_thin_pair_is_on_time_and_is_behind_only_when_it_stops(timeframe, clock):
    series, length = feed(SPOT, timeframe, "coinbase"), Timeframe(timeframe).seconds
    with serving(apis.Coinbase, clock) as api, closing((rig := rig_for(api)).collector):
        stop = NOW + HOUR

        def trades(opens):
            return opens < stop and zlib.crc32(b"%d" % opens) % 5 < 2

        api.traded = lambda opens: trades(opens) and opens + 30 < clock()
        rig.follow(series)
        for now in range(NOW + 20, stop, 20):
            rig.run_until(now)
            assert not rig.collector.health(series).behind
        rig.jump(stop + 2 * HOUR)
        assert rig.collector.health(series).behind
    minutes = [*filter(trades, range(NOW - 30, stop - 3 * MINUTE, MINUTE))]
    assert 15 < len(minutes) < 35
    for opens, last in {minute // length * length: minute for minute in minutes}.items():
        arrived, row = rig.store.first[series][opens]
        assert 0 < arrived - (opens + length) <= 3
        assert row[3] == candles(SPOT, [last], MINUTE).close[0]


def test_a_pair_whose_next_trade_comes_late_is_waited_for_only_once(clock):
    series = feed(SPOT, "1m", "coinbase")
    with serving(apis.Coinbase, clock) as api, closing((rig := rig_for(api)).collector):
        api.traded = lambda opens: opens + 15 < clock()
        rig.follow(series)
        rig.run_until(NOW + 6 * MINUTE)
    live = list(rig.store.first[series].items())[-6:]
    assert [int(arrived) - opens - MINUTE for opens, (arrived, _) in live] == [22, 2, 2, 2, 2, 2]


def test_a_busy_pair_that_stops_is_behind_at_once(clock):
    series = feed(SPOT, "1m", "coinbase")
    with serving(apis.Coinbase, clock) as api, closing((rig := rig_for(api)).collector):
        api.traded = lambda opens: opens < NOW and not NOW - HOUR < opens < NOW - HOUR / 2
        rig.follow(series)
        rig.run_until(NOW + 4 * MINUTE)
        assert rig.collector.health(series).behind


def test_bybits_ban_is_waited_out_in_silence(clock):
    series = feed(SPOT, "1m", "bybit")
    with serving(apis.Bybit, clock) as api, closing((rig := rig_for(api)).collector):
        rig.follow(series)
        api.fault, api.requests = (403, "access too frequent"), []
        rig.run_until(NOW + 5 * MINUTE)
        error, api.fault = rig.collector.health(series).error, None
        rig.run_until(NOW + 12 * MINUTE)
    assert "too many" in error
    assert "country" not in error
    assert api.requests[1][0] - api.requests[0][0] >= 10 * MINUTE
    assert rig.store.stored[series].time[-1] == at("2025-03-04T15:31Z")


def test_bybits_refusal_of_a_country_is_named(clock):
    with serving(apis.Bybit, clock) as api:
        api.fault = 403, "The distribution is configured to block access from your country."
        with pytest.raises(Blocked, match="because of its country"):
            fetch_history(ExchangeSource("bybit", {}), SPOT, Timeframe.H1, NOW)
