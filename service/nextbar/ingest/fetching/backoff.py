"""Back-off after failed or throttled fetches, shared by all the feeds of a source."""

import logging
import math
import random
from collections import Counter
from operator import attrgetter

from nextbar.errors import NextbarError
from nextbar.ingest.fetching.fetch_pool import Quota
from nextbar.ingest.fetching.health import SourceStats, rate_limit_note
from nextbar.ingest.fetching.subscription import NoBars, Subscription
from nextbar.sources.protocol import (
    Blocked,
    Source,
    Throttled,
    UnknownSymbol,
    Unreachable,
    poll_seconds_of,
    rate_limiter_of,
)
from nextbar.timeframes import DAY, HOUR, MINUTE

log = logging.getLogger(__name__)

# The first and the longest wait, in seconds.
THROTTLED_WAITS = (30, 30 * MINUTE)
ABSENT_WAITS = (MINUTE, HOUR)
FAILED_WAITS = (4, 5 * MINUTE)
LONGEST_ASKED_WAIT = 3 * DAY  # Binance's longest ban

FETCHES_AT_ONCE = 8
HISTORIES_AT_ONCE = 2  # besides those, of a source that has a rate limit
STALLED_SECONDS = 1.5


class SourceState:
    """A source's quotas of the fetch pool, back-off and error counts.

    Not thread-safe: the collector's lock guards it.
    """

    def __init__(self, name: str, source: Source) -> None:
        self.name = name
        self.source = source
        self.poll_seconds = poll_seconds_of(source)
        self.limiter = rate_limiter_of(source)
        # Waiting for a rate limit is no stall: more threads would only lengthen the wait.
        self.quota = Quota(FETCHES_AT_ONCE, MINUTE if self.limiter else STALLED_SECONDS)
        self.history_quota = Quota(HISTORIES_AT_ONCE, 5 * MINUTE)
        self.fetches = 0
        self.throttle: str | None = None  # the source's refusal, until it answers again
        self.resume_at = -math.inf
        self._errors: Counter[str] = Counter()
        self._throttles = 0
        self._unreachable = False
        self._warned_at = -math.inf
        self._random = random.Random()

    def stats(self) -> SourceStats:
        return SourceStats(self.fetches, dict(self._errors), self.throttle is not None)

    @property
    def spent_seconds(self) -> float:
        """The time that all requests so far have taken of the rate limit."""
        return self.limiter.spent_seconds if self.limiter else 0.0

    def note_queued(self, subscription: Subscription, seconds: float, now: int) -> None:
        """Records a wait for the rate limit, and warns once an hour of those that are too long."""
        subscription.queued_seconds = seconds
        finest = min((p.feed.timeframe for p in subscription.positions), key=attrgetter("seconds"))
        if (note := rate_limit_note(subscription, finest)) and now - self._warned_at >= HOUR:
            self._warned_at = now
            log.warning("%s: %s", subscription, note)

    def answered(self, asked_at: int) -> None:
        # An answer to a request from before the back-off says nothing about its end.
        if asked_at >= self.resume_at:
            if self.throttle is not None or self._unreachable:
                log.info("%s is answering again.", self.name)
            self.throttle, self._unreachable = None, False
            self._throttles = max(0, self._throttles - 1)

    def failed(self, subscription: Subscription, error: Exception, now: float) -> None:
        """Counts the failure, logs it if it is new, and sets when the subscription tries again."""
        self._errors[getattr(error, "kind", "failed")] += 1
        expected = isinstance(error, NextbarError)
        subscription.error = str(error) if expected else f"Fetching failed: {error!r}"
        subscription.failures += 1
        if isinstance(error, Throttled | Blocked):
            self._back_off(subscription, now)
            if asked := min(getattr(error, "retry_seconds", 0), LONGEST_ASKED_WAIT):
                self.resume_at = max(self.resume_at, math.ceil(now + asked))
            return
        if isinstance(error, Unreachable):
            self._report_unreachable(subscription)
        elif subscription.failures == 1:
            trace = None if expected else error
            log.warning(
                "%s: %s nextbar keeps trying.", subscription, subscription.error, exc_info=trace
            )
        if self.poll_seconds is not None:
            subscription.due = now + self.poll_seconds
        else:
            waits = ABSENT_WAITS if isinstance(error, UnknownSymbol | NoBars) else FAILED_WAITS
            subscription.due = now + self._wait(waits, subscription.failures)

    def _back_off(self, subscription: Subscription, now: float) -> None:
        subscription.due = now
        if subscription.asked_at < self.resume_at:
            return  # fetches that were under way together earn one wait between them
        if self.throttle is None:
            log.warning("%s All its feeds wait, and will catch up.", subscription.error)
        self.throttle = subscription.error
        self._throttles += 1
        self.resume_at = math.ceil(now + self._wait(THROTTLED_WAITS, self._throttles))

    def _report_unreachable(self, subscription: Subscription) -> None:
        if subscription.failures == 1 and not self._unreachable:
            self._unreachable = True
            log.warning(
                "%s: %s nextbar keeps trying. `nextbar demo` needs no network.",
                subscription,
                subscription.error,
            )

    def _wait(self, waits: tuple[int, int], failures: int) -> float:
        first, longest = waits
        return min(first << min(failures - 1, 20), longest) * self._random.uniform(0.7, 1.0)
