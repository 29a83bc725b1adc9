"""Order, isolation and recovery, with a source as small as a user's own."""

import gc
import random
import threading
import tracemalloc
from collections import defaultdict

import numpy as np
import pytest

from nextbar.bars import Bars
from nextbar.errors import NextbarError
from nextbar.ingest.fetching.grouping import Watch
from nextbar.ingest.fetching.health import FeedHealth
from nextbar.ingest.fetching.writer import BatchWriter
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market, market
from nextbar.sources.protocol import Reply, SourceError
from tests.support.collecting import MemoryBarStore, Rig, feed
from tests.support.running import eventually

A, B, C = (feed(symbol, "5m", "own") for symbol in "ABC")
SOON = 20  # seconds; only ever waited out by a failing test


class Own:
    """Bars round the clock, the last one forming. `hooks[symbol]` runs before each fetch."""

    def __init__(self):
        self.hooks = defaultdict(lambda: lambda: None)
        self.late = 0

    def fetch(self, symbol, timeframe, start, now):
        self.hooks[symbol]()
        length = timeframe.seconds
        end = now - length - self.late + 1 if self.late else now + 1
        times = np.arange(start or (now // length - 200) * length, end, length)
        prices = 100 + np.sin(times[:, None]) + [0, 1, -1, 0, 0]
        return Reply(Bars(times, prices), Market("UTC", "24/7"))


@pytest.fixture
def source():
    return Own()


@pytest.fixture
def make(source, clock):
    rigs = []
    yield lambda **options: rigs.append(Rig({"own": source}, clock, **options)) or rigs[-1]
    for rig in rigs:
        rig.collector.close()


@pytest.fixture
def gate():
    event = threading.Event()
    yield event
    event.set()


def start_next_bar(rig):
    rig.store.calls.clear()
    rig.clock.now = rig.collector.next_due()
    rig.collector.poll()


def on_write(rig, feed):
    event = threading.Event()
    rig.store.before_storing = lambda batch: any(d.feed == feed for d in batch) and event.set()
    return event


def order(rig):
    return [update.feed for call in rig.store.calls for update in call]


def refuse(error):
    raise error


def test_inputs_are_stored_before_their_series_even_if_slower(make, source, gate):
    rig = make(hold_seconds=SOON)
    source.hooks["C"] = lambda: gate.wait(0.1)
    rig.follow(Watch(A, (B,)), Watch(B, (C,)))
    assert order(rig) == [C, B, A]
    start_next_bar(rig)
    rig.collector.wait()
    assert order(rig) == [C, B, A]


def test_series_that_are_each_others_inputs_arrive_together(make):
    rig = make(hold_seconds=SOON)
    rig.follow(Watch(A, (B,)), Watch(B, (A,)))
    assert [len(call) for call in rig.store.calls] == [2]


def test_a_hung_input_holds_its_series_only_briefly(make, source, gate):
    rig = make(hold_seconds=0.05)
    rig.follow(Watch(A, (B,)))
    source.hooks["B"], stored = gate.wait, on_write(rig, A)
    start_next_bar(rig)
    assert stored.wait(SOON)


def test_more_hung_symbols_than_threads_do_not_block_another(make, source, gate):
    rig, hung = make(), [feed(f"H{number}", "5m", "own") for number in range(10)]
    rig.follow(*hung, A)
    source.hooks.update({each.symbol: gate.wait for each in hung})
    stored = on_write(rig, A)
    start_next_bar(rig)
    assert any(rig.collector.poll() or stored.wait(0.1) for _ in range(10 * SOON))
    rig.collector.close()  # which would never return if it waited for them


def test_a_fetch_that_never_ends_is_given_up_and_takes_few_threads(make, source, gate):
    rig, calls = make(deadline_seconds=0.1), []
    source.hooks["A"] = lambda: calls.append(1) or gate.wait()
    rig.follow(A)
    assert "no answer" in rig.collector.health(A).error
    del source.hooks["A"]
    rig.jump(rig.collector.next_due())
    assert rig.collector.health(A).error is None
    source.hooks["A"] = lambda: calls.append(1) or gate.wait()
    rig.run_until(rig.clock.now + 3600)
    assert len(calls) == 2
    assert rig.collector.health(A).behind


def test_a_hung_source_takes_no_thread_from_another(source, clock, gate):
    other, hung = Own(), [feed(f"H{number}", "5m", "hung") for number in range(100)]
    other.hooks.update({each.symbol: gate.wait for each in hung})
    rig = Rig({"hung": other, "own": source}, clock)
    stored = on_write(rig, A)
    rig.collector.follow([Watch(each) for each in (*hung, A)])
    rig.collector.poll()
    assert stored.wait(SOON)
    rig.collector.close()


def test_a_new_bar_waits_for_no_history_but_the_one_being_written(clock, gate):
    store, done = MemoryBarStore(clock), []
    writer, loading = BatchWriter(store, SOON), threading.Event()
    store.before_storing = lambda _: loading.set() or gate.wait()
    reply = Own().fetch("", A.timeframe, int(clock.now) - 5000 * 300, int(clock.now))
    histories = [feed(f"H{number}", "5m", "own") for number in range(3)]
    for each in histories:
        writer.submit([BarUpdate(each, reply.market, reply.bars)], done.append)
    assert loading.wait(SOON)
    writer.submit([BarUpdate(A, reply.market, reply.bars[-1:])], done.append)
    gate.set()
    eventually(lambda: done == [None] * 4)
    writer.close()
    written = [[update.feed for update in call] for call in store.calls]
    assert written == [[histories[0]], [A], [histories[1]], [histories[2]]]


def test_closing_ends_the_threads(make):
    before, rig = set(threading.enumerate()), make()
    rig.follow(A, B, C)
    assert set(threading.enumerate()) - before
    rig.collector.close()
    eventually(lambda: set(threading.enumerate()) <= before)


def test_feeds_that_finish_together_share_updates_and_fail_alone(make, gate):
    rig, feeds = make(), [feed(f"S{number}", "5m", "own") for number in range(50)]
    rig.follow(*feeds)
    rig.store.before_storing = lambda batch: gate.wait(0.1)
    start_next_bar(rig)
    rig.collector.wait()
    assert len(rig.store.calls) < 25
    rig.store.before_storing = lambda batch: [
        refuse(OSError()) for d in batch if d.feed == feeds[9]
    ]
    start_next_bar(rig)
    rig.collector.wait()
    assert set(order(rig)) == set(feeds) - {feeds[9]}


def test_bars_that_could_not_be_stored_are_fetched_again(make):
    rig = make()
    rig.follow(A)
    rig.store.before_storing = lambda _: refuse(OSError("disk full"))
    rig.run_until(rig.clock.now + 1000)
    assert "could not be stored (disk full)" in rig.collector.health(A).error
    rig.store.before_storing = lambda _: None
    rig.jump(rig.collector.next_due())
    assert (np.diff(rig.store.stored[A].time) == 300).all()
    assert rig.collector.health(A) == FeedHealth(delay_seconds=0)


def test_a_bug_in_a_source_is_that_feeds_error(make, source):
    source.hooks["A"] = lambda: 1 / 0
    rig = make()
    rig.follow(A, B)
    assert "ZeroDivisionError" in rig.collector.health(A).error
    assert order(rig) == [B]


def test_a_delay_is_learned_from_when_bars_arrive(make, source):
    source.late, rig = 200, make()
    rig.follow(A)
    rig.run_until(rig.clock.now + 2 * 3600)
    assert rig.collector.health(A).delay_seconds == pytest.approx(200, abs=25)


def test_a_free_source_is_polled_often_and_without_back_off(make, source):
    source.poll_seconds = 3
    rig = make()
    rig.follow(A)
    source.hooks["A"] = lambda: refuse(SourceError("gone"))
    rig.run_until(rig.clock.now + 60)
    assert rig.collector.stats()["own"].errors == {"failed": 20}


def test_a_reload_adds_and_drops_feeds_and_a_bad_one_changes_nothing(make):
    rig = make()
    rig.follow(A, B)
    rig.follow(B, C)
    assert rig.collector.stats()["own"].fetches == 3
    with pytest.raises(NextbarError, match="unknown source"):
        rig.collector.follow([Watch(feed("A", "5m", "other"))])
    start_next_bar(rig)
    rig.collector.wait()
    assert set(order(rig)) == {B, C}


def test_with_one_fetch_in_ten_failing_no_bar_is_lost_and_nothing_grows(make, source, caplog):
    caplog.set_level("ERROR")
    rig, chance, counts = make(), random.Random(0), defaultdict(int)
    rig.follow(A, B)
    threads, began = threading.active_count(), rig.clock.now
    for symbol in "AB":
        source.hooks[symbol] = lambda: chance.random() < 0.1 and refuse(SourceError("no"))
    rig.store.write = lambda batch: [
        counts.update({d.feed: counts[d.feed] + len(d.bars)}) for d in batch
    ]
    tracemalloc.start()
    sizes = []
    for hours in (2, 26):
        rig.run_until(began + hours * 3600 + 180)
        for value in vars(market).values():  # these caches have fixed sizes, and are still filling
            if hasattr(value, "cache_clear"):
                value.cache_clear()
        gc.collect()
        ours = tracemalloc.Filter(True, "*/nextbar/ingest/*")
        sizes.append(sum(t.size for t in tracemalloc.take_snapshot().filter_traces([ours]).traces))
    tracemalloc.stop()
    assert counts == {A: 26 * 12, B: 26 * 12}
    assert 0 < sizes[1] < sizes[0] + 25_000
    assert threading.active_count() <= threads + 3
