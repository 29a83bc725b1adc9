"""Which subscriptions serve which feeds."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from nextbar.bars import Feed
from nextbar.errors import NextbarError
from nextbar.ingest.fetching.position import FeedPosition
from nextbar.ingest.fetching.subscription import Subscription
from nextbar.markets import Market
from nextbar.sources.protocol import Source, native_timeframe, poll_seconds_of
from nextbar.timeframes import Timeframe

PUSH = "push"

SourceSymbol = tuple[str, str]
Wanted = dict[Feed, Market | None]


@dataclass(frozen=True)
class Watch:
    """A watchlist's entry: a series, its extra inputs, and its market if the user has set one.

    A `market` without a calendar changes the zone and keeps the source's calendar.
    """

    feed: Feed
    inputs: tuple[Feed, ...] = ()
    market: Market | None = None


class Subscriptions:
    """The subscriptions of a watchlist. Not thread-safe: the collector's lock guards it."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self.by_feed: dict[Feed, tuple[Subscription, FeedPosition]] = {}
        self._sources = sources
        self._wanted: dict[SourceSymbol, Wanted] = {}
        self._by_symbol: dict[SourceSymbol, list[Subscription]] = {}

    def __iter__(self) -> Iterator[Subscription]:
        return (
            subscription
            for subscriptions in self._by_symbol.values()
            for subscription in subscriptions
        )

    def __contains__(self, subscription: Subscription) -> bool:
        return subscription in self._by_symbol.get((subscription.source, subscription.symbol), ())

    def follow(self, watches: Sequence[Watch]) -> None:
        """Unchanged symbols keep their subscriptions. A refused list changes nothing."""
        overrides: Wanted = {feed: None for watch in watches for feed in watch.inputs}
        overrides.update((watch.feed, watch.market) for watch in watches)
        wanted: dict[SourceSymbol, Wanted] = defaultdict(dict)
        for feed, override in overrides.items():
            if feed.source != PUSH:
                wanted[feed.source, feed.symbol][feed] = override
        self._by_symbol = {
            key: self._by_symbol[key] if self._wanted.get(key) == feeds else self._new(feeds)
            for key, feeds in wanted.items()
        }
        self._wanted = dict(wanted)
        self.by_feed = {}
        for subscription in self:
            self._index(subscription)

    def regroup(self, subscription: Subscription) -> None:
        """Moves feeds onto a finer subscription where that saves requests, or back off it."""
        if subscription not in self:
            return
        subscriptions = self._by_symbol[subscription.source, subscription.symbol]
        if subscription.unreached:
            subscription.positions = [
                position
                for position in subscription.positions
                if position not in subscription.unreached
            ]
            for own in self._new(
                {position.feed: subscription.override for position in subscription.unreached}
            ):
                own.sampled = True
                subscriptions.append(own)
                self._index(own)
            subscription.unreached = []
        idle = [
            other for other in subscriptions if other.sampled and not other.busy and not other.error
        ]
        idle.sort(key=lambda other: other.timeframe.seconds)
        for rank, coarse in enumerate(idle):
            finer = (other for other in idle[:rank] if other in subscriptions)
            if fine := next((other for other in finer if other.can_build(coarse)), None):
                fine.positions = fine.positions + coarse.positions
                fine.due = min(fine.due, coarse.due)
                subscriptions.remove(coarse)
                self._index(fine)

    def _new(self, feeds: Wanted) -> list[Subscription]:
        subscriptions: dict[tuple[Timeframe, Market | None], Subscription] = {}
        for feed, override in feeds.items():
            try:
                source = self._sources[feed.source]
            except KeyError:
                raise NextbarError(
                    f"{feed} has an unknown source. Use {', '.join(self._sources)} or {PUSH}."
                ) from None
            native = native_timeframe(source, feed.timeframe)
            subscription = Subscription(feed.source, feed.symbol, native, override)
            subscriptions.setdefault((native, override), subscription).positions.append(
                FeedPosition(feed, native)
            )
        # Daily bars hold auctions and trades that intraday ones lack, so are never built live.
        intraday = [
            subscription
            for subscription in subscriptions.values()
            if subscription.timeframe.intraday
        ]
        for subscription in intraday:
            subscription.sampled = len(intraday) > 1 and poll_seconds_of(source) is None
        return list(subscriptions.values())

    def _index(self, subscription: Subscription) -> None:
        self.by_feed.update(
            (position.feed, (subscription, position)) for position in subscription.positions
        )
