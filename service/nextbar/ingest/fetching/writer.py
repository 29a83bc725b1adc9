"""Writes fetched bars to the store in batches: new bars before history, inputs before series."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from nextbar.bars import Bars, Feed
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market

LIVE_BARS = 64  # a longer write is history, which is slow to store and so goes last
BATCH_BARS = 2_000
HISTORY_HOLDS = 5  # history is learned from only once, so it waits longer for its inputs


class BarStore(Protocol):
    """Where the collector reads and writes bars. It is called from several threads at once."""

    def bars(self, feed: Feed, *, last: int) -> Bars:
        """The newest stored bars."""
        ...

    def market(self, feed: Feed) -> Market | None:
        """The market as last stored."""
        ...

    def write(self, updates: Sequence[BarUpdate]) -> None:
        """Stores them, or raises to have them fetched again. Inputs come before their series."""
        ...


@dataclass(frozen=True, eq=False)
class PendingWrite:
    """The updates of one fetch, waiting to be written. `done` gets the store's error, if any."""

    updates: Sequence[BarUpdate]
    done: Callable[[Exception | None], None]
    size: int  # in bars
    held_until: float  # by time.monotonic(); it waits no longer for its inputs

    @property
    def adjusts(self) -> bool:
        """Then it is never sent twice: a store that failed may yet have stored part of it."""
        return any(update.adjustment for update in self.updates)


class BatchWriter:
    """Writes to a bar store whatever gathered during its last write, so batching adds no delay.

    History is written only while no new bar is ready, and in batches of about `BATCH_BARS`, so a
    new bar waits for one such batch at most.
    """

    def __init__(self, store: BarStore, hold_seconds: float) -> None:
        self.inputs: Mapping[Feed, Sequence[Feed]] = {}
        self._store = store
        self._hold_seconds = hold_seconds
        self._changed = threading.Condition()
        self._expected: set[Feed] = set()
        self._queue: list[PendingWrite] = []
        self._thread = threading.Thread(target=self._run, name="write", daemon=True)
        self._closed = False

    def expect(self, feeds: Iterable[Feed]) -> None:
        """These feeds are being fetched: series that use them wait a little."""
        with self._changed:
            self._expected.update(feeds)

    def release(self, feeds: Iterable[Feed]) -> None:
        with self._changed:
            self._expected.difference_update(feeds)
            if self._queue:
                self._changed.notify_all()

    def submit(
        self, updates: Sequence[BarUpdate], done: Callable[[Exception | None], None]
    ) -> None:
        size = sum(len(update.bars) for update in updates)
        hold = self._hold_seconds * (HISTORY_HOLDS if size > LIVE_BARS else 1)
        with self._changed:
            if self._thread.ident is None:
                self._thread.start()
            self._queue.append(PendingWrite(updates, done, size, time.monotonic() + hold))
            self._changed.notify_all()

    def close(self) -> None:
        """Drops what waits, and gives a write under way a moment to end."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if self._thread.is_alive():
            self._thread.join(1.5)

    def _run(self) -> None:
        while batch := self._next():
            self._write(batch)

    def _next(self) -> list[PendingWrite]:
        with self._changed:
            while not self._closed:
                if batch := self._batch(history=False) or self._batch(history=True):
                    self._queue = [pending for pending in self._queue if pending not in batch]
                    return list(batch)
                holds = (pending.held_until - time.monotonic() for pending in self._queue)
                self._changed.wait(min(holds, default=None))
        return []

    def _batch(self, *, history: bool) -> dict[PendingWrite, None]:
        """The writes of one kind that need wait no longer, with those of their inputs."""
        here = {update.feed: pending for pending in self._queue for update in pending.updates}
        batch: dict[PendingWrite, None] = {}
        size = 0
        for pending in (each for each in self._queue if (each.size > LIVE_BARS) == history):
            feeds = self._inputs_first(update.feed for update in pending.updates)
            awaited = any(feed in self._expected and feed not in here for feed in feeds)
            if not awaited or pending.held_until <= time.monotonic():
                batch.update(dict.fromkeys(here[feed] for feed in feeds if feed in here))
                size += pending.size
                if size >= BATCH_BARS:
                    break
        return batch

    def _inputs_first(self, feeds: Iterable[Feed]) -> list[Feed]:
        """The feeds and all that they use, each after its inputs unless those use it in turn."""
        order: list[Feed] = []
        seen: set[Feed] = set()
        stack = [(feed, False) for feed in reversed(list(feeds))]
        while stack:
            feed, ready = stack.pop()
            if ready:
                order.append(feed)
            elif feed not in seen:
                seen.add(feed)
                stack += [(feed, True), *((used, False) for used in self.inputs.get(feed, ()))]
        return order

    def _write(self, batch: list[PendingWrite]) -> None:
        by_feed = {update.feed: update for pending in batch for update in pending.updates}
        failure = None
        try:
            self._store.write([by_feed[f] for f in self._inputs_first(by_feed) if f in by_feed])
        except Exception as error:
            failure = error
        for pending in batch:
            if failure is None or len(batch) == 1 or pending.adjusts:
                pending.done(failure)
            elif not self._closed:
                self._write([pending])  # so that one feed's error does not fail the others
