"""Takes fetched bars to the shelf: inputs first, many feeds at a time, and history on the side."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from nextbar.bars import Feed
from nextbar.ingest.shelf import Shelf
from nextbar.ingest.update import BarUpdate

LIVE_BARS = 64  # a parcel with more is history, which is slow to deliver and has its own lane
BATCH_BARS = 2_000
HISTORY_PATIENCE = 5  # history is learned from only once, so it waits longer for its inputs


@dataclass(frozen=True, eq=False)
class Parcel:
    """The news of one fetch. `done` gets the shelf's error, if any."""

    updates: Sequence[BarUpdate]
    done: Callable[[Exception | None], None]

    @property
    def size(self) -> int:
        return sum(len(update.bars) for update in self.updates)

    @property
    def adjusts(self) -> bool:
        """Then it is never sent twice: a shelf that failed may yet have stored part of it."""
        return any(update.adjustment for update in self.updates)


Lane = dict[Parcel, float]  # each with the time.monotonic() at which it stops waiting for inputs


class Courier:
    """A batch is whatever gathered during the last update, so batching delays nobody."""

    def __init__(self, shelf: Shelf, hold_seconds: float) -> None:
        self.inputs: Mapping[Feed, Sequence[Feed]] = {}
        self._shelf = shelf
        self._hold_seconds = hold_seconds
        self._changed = threading.Condition()
        self._expected: set[Feed] = set()
        self._lanes: dict[str, Lane] = {}
        self._threads: list[threading.Thread] = []
        self._closed = False

    def expect(self, feeds: Iterable[Feed]) -> None:
        """These feeds are being fetched: series that use them wait a little."""
        with self._changed:
            self._expected.update(feeds)

    def release(self, feeds: Iterable[Feed]) -> None:
        with self._changed:
            self._expected.difference_update(feeds)
            if any(self._lanes.values()):
                self._changed.notify_all()

    def send(self, parcel: Parcel) -> None:
        live = parcel.size <= LIVE_BARS
        name = "deliver-live" if live else "deliver-history"
        hold = self._hold_seconds * (1 if live else HISTORY_PATIENCE)
        with self._changed:
            if name not in self._lanes:
                lane = self._lanes[name] = {}
                thread = threading.Thread(target=self._serve, args=[lane], name=name, daemon=True)
                thread.start()
                self._threads.append(thread)
            self._lanes[name][parcel] = time.monotonic() + hold
            self._changed.notify_all()

    def close(self) -> None:
        """Drops what waits, and gives an update under way a moment to end."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join(1.5)

    def _serve(self, lane: Lane) -> None:
        while batch := self._next(lane):
            self._deliver(batch)

    def _next(self, lane: Lane) -> list[Parcel]:
        with self._changed:
            while not self._closed:
                if batch := self._batch(lane):
                    for parcel in batch:
                        del lane[parcel]
                    return batch
                self._changed.wait(min(lane.values()) - time.monotonic() if lane else None)
        return []

    def _batch(self, lane: Lane) -> list[Parcel]:
        """Parcels that need wait no longer, with those of their inputs."""
        here = {update.feed: parcel for parcel in lane for update in parcel.updates}
        batch: dict[Parcel, None] = {}
        size = 0
        for parcel, limit in lane.items():
            feeds = self._inputs_first(update.feed for update in parcel.updates)
            awaited = any(feed in self._expected and feed not in here for feed in feeds)
            if not awaited or limit <= time.monotonic():
                batch.update(dict.fromkeys(here[feed] for feed in feeds if feed in here))
                size += parcel.size
                if size >= BATCH_BARS:
                    break
        return list(batch)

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

    def _deliver(self, batch: list[Parcel]) -> None:
        by_feed = {update.feed: update for parcel in batch for update in parcel.updates}
        failure = None
        try:
            self._shelf.deliver([by_feed[f] for f in self._inputs_first(by_feed) if f in by_feed])
        except Exception as error:
            failure = error
        for parcel in batch:
            if failure is None or len(batch) == 1 or parcel.adjusts:
                parcel.done(failure)
            elif not self._closed:
                self._deliver([parcel])  # so that one feed's trouble does not cost the others
