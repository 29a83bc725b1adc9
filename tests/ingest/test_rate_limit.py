"""Many pairs behind one exchange's own rate limit. Waiting for it moves the controlled clock."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nextbar.ingest.fetching.grouping import Watch
from nextbar.settings import Settings
from nextbar.sources import exchange as exchange_source
from nextbar.sources.catalogue import sources_of
from nextbar.system import ratelimit
from nextbar.timeframes import MINUTE
from tests.support.clock import ManualClock, at
from tests.support.collecting import Rig, feed
from tests.support.exchanges import Binance, Kraken, Okx, standing_in
from tests.support.long_run import run_until
from tests.support.running import eventually, opened, settings_for

START = at("2025-03-04T15:20:05Z")
PAIRS = [f"C{n}/USDT" for n in range(100)]
IN_FLIGHT = 10  # so many requests may be on their way at once, and arrive together
# The seconds that a request takes of the limit, from ccxt's tables.
COSTS = {
    "/api/v3/klines": 0.02,
    "/0/public/OHLC": 1.2,
    "/api/v5/market/candles": 0.055,
}


@pytest.fixture
def clock(monkeypatch):
    clock = ManualClock(START)
    monkeypatch.setattr(ratelimit, "monotonic", clock)
    monkeypatch.setattr(ratelimit, "sleep", lambda wait: setattr(clock, "now", clock.now + wait))
    monkeypatch.setattr(exchange_source, "HISTORY_BARS", 310)
    return clock


def greatest_burst(exchange):
    """The most requests for candles that any period held beyond what the limit allows in it."""
    asked = [request for request in exchange.requests if request.path in COSTS]
    excess = np.arange(len(asked)) - np.sort([r.time - START for r in asked]) / COSTS[asked[0].path]
    return round((excess - np.minimum.accumulate(excess)).max())


@pytest.mark.parametrize(("kind", "late"), [(Binance, False), (Okx, True)])
def test_a_hundred_pairs_keep_the_limit(kind, late, clock):
    with standing_in(kind, clock, pairs=PAIRS) as exchange:
        settings = Settings(exchanges={kind.name: {"urls": exchange.urls()}})
        rig, feeds = Rig(sources_of(settings), clock), [feed(p, "1m", kind.name) for p in PAIRS]
        rig.follow(*feeds)
        rig.run_until(START + 90)
        rig.collector.close()
    assert greatest_burst(exchange) <= IN_FLIGHT
    assert {int(rig.store.stored[item].time[-1]) for item in feeds} == {at("2025-03-04T15:20Z")}
    assert any(rig.collector.health(item).rate_limited for item in feeds) == late


def test_the_service_says_when_the_limit_makes_forecasts_late(clock, tmp_path, caplog):
    series = [{"symbol": pair, "source": "kraken", "timeframes": ["1m"]} for pair in PAIRS]
    with standing_in(Kraken, clock, pairs=PAIRS) as exchange:
        tables = {"kraken": {"urls": exchange.urls()}}
        settings = settings_for(tmp_path, *series, exchanges=tables, window=2, layers=[2])
        with opened(settings, clock) as service:
            run_until(service, START + 3 * MINUTE)
            statuses = service.statuses(service.feeds.values(), brief=False)
            ready = service.readiness(causes=False)
    assert greatest_burst(exchange) <= IN_FLIGHT
    assert all(status.bar_time > "2025-03-04T15:20" for status in statuses)
    for said in ([s.detail or "" for s in statuses], [" ".join(s.notes) for s in statuses]):
        assert sum("The rate limit of kraken held" in text for text in said) > 40
    assert any("rate limit makes" in warning for warning in ready.warnings)
    assert caplog.text.count("The rate limit of kraken") == 1


def test_loading_history_holds_up_neither_new_candles_nor_another_source(clock):
    with standing_in(Binance, clock, pairs=PAIRS) as slow, Kraken(clock) as other:
        settings = Settings(exchanges={"binance": slow.table, "kraken": other.table})
        rig, (first, *rest) = (
            Rig(sources_of(settings), clock),
            [feed(pair, "1m", "binance") for pair in PAIRS],
        )
        rig.follow(first)
        answer, released = slow.answer, threading.Event()
        slow.answer = lambda path, query: (
            (query["symbol"] == "C0USDT" or released.wait(60)) and answer(path, query)
        )
        elsewhere = feed("BTC/USDT", "1m", "kraken")
        rig.watches += [Watch(item) for item in (*rest, elsewhere)]
        rig.collector.follow(rig.watches)
        rig.collector.poll()
        eventually(lambda: len(rig.store.stored[elsewhere]))
        clock.now = START + MINUTE
        rig.collector.poll()
        eventually(lambda: rig.store.stored[first].time[-1] == at("2025-03-04T15:20Z"))
        assert not any(len(rig.store.stored[item]) for item in rest)
        rig.collector.follow([])
        released.set()
        rig.collector.wait()
        rig.collector.close()
    assert len({request.query.get("symbol") for request in slow.requests}) < 6


def test_urgent_requests_go_first_but_not_for_ever(monkeypatch):
    order, released, kind = [], threading.Event(), threading.local()
    monkeypatch.setattr(ratelimit, "sleep", lambda _: (released.wait(60), order.append(kind.name)))
    limiter = ratelimit.RateLimiter()

    def ask(name):
        kind.name = name
        limiter.acquire(0, urgent=name == "u")

    with ThreadPoolExecutor(15) as threads:
        threads.submit(ask, "b")
        eventually(lambda: limiter._admitted)
        threads.map(ask, "bb" + "u" * 12)
        eventually(lambda: len(limiter._urgent) + len(limiter._background) == 14)
        released.set()
    assert "".join(order) == "b" + "u" * 9 + "b" + "uuu" + "b"
