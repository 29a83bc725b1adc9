"""How far a feed runs behind its market, and so up to when its bars are complete."""

import statistics
from collections import deque

from nextbar.markets import Market
from nextbar.sources.protocol import Reply
from nextbar.timeframes import HOUR, MINUTE

PATIENCE_SECONDS = 90  # a closed bar can arrive a minute late
USUAL_MOST_SECONDS = 30 * MINUTE  # what a delay is taken to be at worst, until more is known
CREDIBLE_SECONDS = HOUR  # a longer lag is a halt or an outage
NEGLIGIBLE_SECONDS = 10
STEADY_SECONDS = 30
SAMPLES_NEEDED = 3


class Lag:
    """Starts from what the source declares, and learns from its replies."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.auction_seconds = 0
        self._declared = 0.0
        self._as_of: int | None = None
        self._as_of_since = 0
        self._moved = False
        self._trade_ages: deque[float] = deque(maxlen=10)
        self._arrivals: deque[float] = deque(maxlen=5)

    @property
    def known(self) -> bool:
        return bool(self.seconds or self._trade_ages or self._arrivals)

    def note_reply(self, reply: Reply, now: int) -> None:
        self._declared, self.auction_seconds = reply.delay_seconds, reply.auction_seconds
        if reply.as_of != self._as_of or now < self._as_of_since:
            self._moved = self._as_of is not None
            self._as_of, self._as_of_since = reply.as_of, now
            age = CREDIBLE_SECONDS if reply.as_of is None else max(0, now - reply.as_of)
            if age < CREDIBLE_SECONDS and reply.market.trades_at(now):
                self._trade_ages.append(age)
        self._estimate()

    def note_arrival(self, close: int, asked_before: int, now: int) -> None:
        """For sources that do not say how fresh they are: a bar has come that closed then."""
        if self._as_of is None and now - close < CREDIBLE_SECONDS:
            missed = asked_before >= close + self.seconds
            # Asking a little sooner each time is the only way to see a delay shrink.
            self._arrivals.append(now - close if missed else 0.98 * self.seconds)
            self._estimate()

    def horizon(self, now: int) -> float:
        """The instant up to which the latest reply holds every trade."""
        if self._as_of is None:
            return now - self.seconds
        # No trade after a bar's close: either none was made, or the feed has yet to get there.
        # A delayed feed keeps moving, so only one that stands still is taken to be quiet.
        if self.doubts_clock(now):
            return self._as_of
        doubt = self.seconds + PATIENCE_SECONDS if self._quiet(now) else self._longest_wait
        return min(now, max(self._as_of, now - doubt))

    def doubts_clock(self, now: int) -> bool:
        """Whether trades keep coming that are hours old, as they do if our clock is ahead."""
        old = self._as_of is not None and now - self._as_of > 2 * CREDIBLE_SECONDS
        return old and self._moved and not self._quiet(now)

    def ready(self, market: Market, close: int) -> float:
        """When a bar that closes then should be complete at the source."""
        return close + self.waits[0 if market.trades_at(close) else -1]

    @property
    def waits(self) -> tuple[float, ...]:
        """From a close until the bar is complete; then, if it differs, the same before a pause."""
        if self.auction_seconds:
            return self.seconds, self.auction_seconds + self._longest_wait
        return (self.seconds,)

    @property
    def _longest_wait(self) -> float:
        """After how long a bar is complete even if no later trade shows it."""
        if self._as_of is None:
            return self.seconds
        return max(self.seconds + PATIENCE_SECONDS, USUAL_MOST_SECONDS)

    def _quiet(self, now: int) -> bool:
        return now - self._as_of_since >= PATIENCE_SECONDS

    def _estimate(self) -> None:
        seconds = self._declared
        if ages := sorted(self._trade_ages):
            # The last trade is never younger than the delay. It is older if trades are rare,
            # but then its age varies.
            steady = ages[len(ages) * 3 // 4] - ages[0] <= STEADY_SECONDS
            if ages[0] < seconds or (steady and len(ages) >= SAMPLES_NEEDED):
                seconds = ages[0]
        elif len(self._arrivals) >= SAMPLES_NEEDED:
            seconds = max(seconds, statistics.median(self._arrivals))
        negligible = seconds < NEGLIGIBLE_SECONDS and seconds != self._declared
        self.seconds = 0.0 if negligible else float(int(seconds))
