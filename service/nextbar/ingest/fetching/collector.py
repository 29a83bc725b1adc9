"""Schedules fetches and stores their bars.

`poll` makes a `Job` of each subscription that is due. The job runs on the one `FetchPool`, hands
its bars to the one `BatchWriter`, and ends in `_finish`, which frees its subscription again.
"""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from nextbar.bars import Feed
from nextbar.clock import Clock
from nextbar.errors import NextbarError
from nextbar.ingest.fetching.backoff import SourceState
from nextbar.ingest.fetching.fetch_pool import FetchPool
from nextbar.ingest.fetching.grouping import Subscriptions, Watch
from nextbar.ingest.fetching.health import FeedHealth, SourceStats, health_of
from nextbar.ingest.fetching.subscription import Subscription
from nextbar.ingest.fetching.writer import BarStore, BatchWriter
from nextbar.ingest.update import BarUpdate
from nextbar.sources.protocol import Reply, Source, Unreachable

ALL_BARS = 2**31 - 1
CLOCK_SLACK_SECONDS = 5  # a smaller step back is a correction, not a jump
RATE_LIMITED_DEADLINES = 15  # a fetch that waits for a rate limit gets so many times as long
MOST_HUNG_FETCHES = 2  # of one subscription; each holds a thread until the source returns


class NotStored(NextbarError):  # noqa: N818
    """Bars were fetched, but the store failed to write them."""

    kind = "not_stored"


@dataclass(eq=False)
class Job:
    """One fetch of a subscription, from when it is due until its bars are stored."""

    subscription: Subscription
    state: SourceState
    feeds: list[Feed]
    spent_before: float  # of its source's rate limit, when it became due
    deadline: float = math.inf  # by time.monotonic(), while the source is being waited for


class Collector:
    """Fetches the closed bars of a watchlist, and writes them to a bar store.

    A fetch is given up after `deadline_seconds`, and a series waits up to `hold_seconds` for
    inputs that are being fetched. Both are real seconds, whatever the clock does.
    """

    def __init__(
        self,
        sources: Mapping[str, Source],
        store: BarStore,
        clock: Clock,
        *,
        deadline_seconds: float = 60.0,
        hold_seconds: float = 2.0,
    ) -> None:
        self._store = store
        self._clock = clock
        self._deadline_seconds = deadline_seconds
        self._states = {name: SourceState(name, source) for name, source in sources.items()}
        self._sources = sources
        self._subscriptions = Subscriptions(sources)
        self._pool = FetchPool()
        self._writer = BatchWriter(store, hold_seconds)
        self._lock = threading.Condition()
        self._jobs: set[Job] = set()
        self._inputs: set[Feed] = set()
        self._latest = -math.inf  # the latest reading of the clock that a plan rests on
        self._closed = False

    def check(self, watches: Sequence[Watch]) -> None:
        """Raises whatever `follow` would, and changes nothing."""
        Subscriptions(self._sources).follow(watches)

    def follow(self, watches: Sequence[Watch]) -> None:
        """Replaces the watchlist. Inputs are fetched and stored as feeds; pushed feeds not."""
        with self._lock:
            self._subscriptions.follow(watches)
            # A source may have been made just now.
            for name in {feed.source for feed in self._subscriptions.by_feed} - self._states.keys():
                self._states[name] = SourceState(name, self._sources[name])
            self._writer.inputs = {watch.feed: watch.inputs for watch in watches}
            self._inputs = {feed for watch in watches for feed in watch.inputs}

    def poll(self) -> None:
        """Starts whatever is due, and returns at once. Call it about every second."""
        with self._lock:
            now = self._clock()
            if now < self._latest - CLOCK_SLACK_SECONDS:
                self._rewind(now)
            self._supervise()
            if not self._closed:
                self._dispatch(now)

    def wait(self) -> None:
        """Blocks until everything that was started has been stored or has failed."""
        with self._lock:
            while self._jobs and not self._closed:
                self._lock.wait(0.05)
                self._supervise()

    def next_due(self) -> float:
        """When `poll` next has something to do: never before now, and infinity if not at all."""
        with self._lock:
            idle = (subscription for subscription in self._subscriptions if not subscription.busy)
            return max(self._clock(), min(map(self._due, idle), default=math.inf))

    def health(self, feed: Feed) -> FeedHealth:
        with self._lock:
            if feed not in self._subscriptions.by_feed:
                return FeedHealth()
            subscription, position = self._subscriptions.by_feed[feed]
            now = self._clock()
            error = subscription.error or (
                self._states[feed.source].throttle if subscription.due <= now else None
            )
        return health_of(subscription, position, error, int(now))

    def stats(self) -> Mapping[str, SourceStats]:
        with self._lock:
            return {name: state.stats() for name, state in self._states.items()}

    def close(self) -> None:
        """Stops without waiting for fetches, whose bars are simply fetched at the next start."""
        with self._lock:
            self._closed = True
            self._lock.notify_all()
        self._pool.close()
        self._writer.close()

    def _due(self, subscription: Subscription) -> float:
        return max(subscription.due, self._states[subscription.source].resume_at)

    def _rewind(self, now: float) -> None:
        """Plans made before the clock jumped back lie too far ahead, so all is fetched anew."""
        for subscription in self._subscriptions:
            subscription.due = min(subscription.due, now)
        for state in self._states.values():
            state.resume_at = min(state.resume_at, math.floor(now))
        self._latest = now

    def _supervise(self) -> None:
        moment = time.monotonic()
        for job in [job for job in self._jobs if job.deadline < moment]:
            job.subscription.hung_fetches += 1
            self._finish(job, self._no_answer(job))
        self._pool.admit()

    def _patience(self, state: SourceState) -> float:
        return self._deadline_seconds * (RATE_LIMITED_DEADLINES if state.limiter else 1)

    def _no_answer(self, job: Job) -> Unreachable:
        return Unreachable(
            f"{job.state.name} gave no answer within {self._patience(job.state):g} s."
        )

    def _dispatch(self, now: float) -> None:
        due = [
            subscription
            for subscription in self._subscriptions
            if not subscription.busy and self._due(subscription) <= now
        ]
        due.sort(key=lambda subscription: (subscription.failures, not self._is_input(subscription)))
        occupied = {job.state for job in self._jobs}
        # After a reload, a feed's new subscription must not read while its old one may write.
        unsettled = {feed for job in self._jobs for feed in job.feeds}
        jobs = []
        for subscription in due:
            state = self._states[subscription.source]
            feeds = [position.feed for position in subscription.positions]
            job = Job(subscription, state, feeds, state.spent_seconds)
            probing = job.state.throttle is not None and job.state in occupied
            if not probing and unsettled.isdisjoint(job.feeds):
                occupied.add(job.state)
                subscription.busy = True
                jobs.append(job)
        self._jobs.update(jobs)
        self._writer.expect(feed for job in jobs for feed in job.feeds)
        for job in jobs:
            self._pool.submit(job.state.quota, partial(self._run, job))

    def _is_input(self, subscription: Subscription) -> bool:
        return any(position.feed in self._inputs for position in subscription.positions)

    def _run(self, job: Job, *, history: bool = False) -> None:
        subscription = job.subscription
        try:
            now = subscription.asked_at = math.floor(self._clock())
            # Since this job was queued, its source may have refused or its feeds been removed.
            if self._clock() < job.state.resume_at or not self._is_wanted(job):
                self._release(job)
            elif subscription.resume(self._store, now) and job.state.poll_seconds is None:
                self._stored(job, [], None)
            elif job.state.limiter and not history and subscription.start() is None:
                self._pool.submit(job.state.history_quota, partial(self._run, job, history=True))
            elif reply := self._fetch(job, now):
                read = partial(self._store.bars, last=ALL_BARS)
                self._write(job, subscription.updates_from(reply, now, read))
        except Exception as error:
            self._finish(job, error)

    def _fetch(self, job: Job, now: int) -> Reply | None:
        """The source's reply, or None if it came too late to be wanted."""
        subscription, state = job.subscription, job.state
        with self._lock:
            if subscription.hung_fetches >= MOST_HUNG_FETCHES:
                raise self._no_answer(job)
            state.fetches += 1
            job.deadline = time.monotonic() + self._patience(state)
        start = subscription.start()
        try:
            reply = state.source.fetch(subscription.symbol, subscription.timeframe, start, now)
        finally:
            with self._lock:
                job.deadline = math.inf
                if given_up := job not in self._jobs:
                    subscription.hung_fetches -= 1
        if given_up:
            return None
        if not isinstance(reply, Reply):
            raise TypeError(f"fetch must return a Reply, not {type(reply).__name__}")
        with self._lock:
            state.answered(now)
            if start is not None:
                state.note_queued(subscription, state.spent_seconds - job.spent_before, now)
        return reply

    def _is_wanted(self, job: Job) -> bool:
        with self._lock:
            return job.subscription in self._subscriptions and not self._closed

    def _write(self, job: Job, updates: list[BarUpdate]) -> None:
        if not self._is_wanted(job):
            self._release(job)
        elif updates:
            # No series need wait for a feed that has no update.
            self._writer.release(set(job.feeds) - {update.feed for update in updates})
            self._writer.submit(updates, partial(self._stored, job, updates))
        else:
            self._stored(job, [], None)

    def _stored(self, job: Job, updates: list[BarUpdate], error: Exception | None) -> None:
        if error is not None:
            if any(update.adjustment or update.deleted for update in updates):
                job.subscription.forget()
            cause = str(error).partition("\n")[0] or type(error).__name__
            self._finish(job, NotStored(f"Its bars could not be stored ({cause})."))
            return
        try:
            job.subscription.record(updates)
            job.subscription.due = job.subscription.next_fetch(job.state.poll_seconds)
        except Exception as unexpected:
            self._finish(job, unexpected)
        else:
            self._finish(job, None)

    def _finish(self, job: Job, error: Exception | None) -> None:
        with self._lock:
            if job not in self._jobs:
                return
            if error is None:
                job.subscription.error, job.subscription.failures = None, 0
            elif not self._closed:
                job.state.failed(job.subscription, error, self._clock())
            self._latest = max(self._latest, job.subscription.asked_at, self._clock())
            self._release(job)

    def _release(self, job: Job) -> None:
        with self._lock:
            self._jobs.discard(job)
            job.subscription.busy = False
            self._subscriptions.regroup(job.subscription)
            self._writer.release(job.feeds)
            if not self._jobs:
                self._lock.notify_all()
