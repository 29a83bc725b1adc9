"""Which tracks serve which feeds."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from nextbar.bars import Feed
from nextbar.errors import NextbarError
from nextbar.ingest.ledger import Ledger
from nextbar.ingest.shelf import Watch
from nextbar.ingest.track import Track
from nextbar.markets import Market
from nextbar.sources.protocol import Source, native_timeframe, poll_seconds_of
from nextbar.timeframes import Timeframe

PUSH = "push"

Listing = tuple[str, str]  # a source and a symbol
Wanted = dict[Feed, Market | None]


class Roster:
    """Not thread-safe: the collector's lock guards it."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self.places: dict[Feed, tuple[Track, Ledger]] = {}
        self._sources = sources
        self._wanted: dict[Listing, Wanted] = {}
        self._tracks: dict[Listing, list[Track]] = {}

    def __iter__(self) -> Iterator[Track]:
        return (track for tracks in self._tracks.values() for track in tracks)

    def __contains__(self, track: Track) -> bool:
        return track in self._tracks.get((track.source, track.symbol), ())

    def follow(self, watches: Sequence[Watch]) -> None:
        """Symbols whose feeds are unchanged keep their tracks. A refused list changes nothing."""
        overrides: Wanted = {feed: None for watch in watches for feed in watch.inputs}
        overrides.update((watch.feed, watch.market) for watch in watches)
        wanted: dict[Listing, Wanted] = defaultdict(dict)
        for feed, override in overrides.items():
            if feed.source != PUSH:
                wanted[feed.source, feed.symbol][feed] = override
        self._tracks = {
            listing: self._tracks[listing]
            if self._wanted.get(listing) == feeds
            else self._new(feeds)
            for listing, feeds in wanted.items()
        }
        self._wanted = dict(wanted)
        self.places = {}
        for track in self:
            self._place(track)

    def regroup(self, track: Track) -> None:
        """After a fetch: moves feeds onto a finer track where that saves requests, or back off."""
        if track not in self:
            return
        tracks = self._tracks[track.source, track.symbol]
        if track.stranded:
            track.ledgers = [ledger for ledger in track.ledgers if ledger not in track.stranded]
            for own in self._new({ledger.feed: track.override for ledger in track.stranded}):
                own.sampled = True
                tracks.append(own)
                self._place(own)
            track.stranded = []
        idle = [other for other in tracks if other.sampled and not other.busy and not other.error]
        idle.sort(key=lambda other: other.timeframe.seconds)
        for place, coarse in enumerate(idle):
            finer = (other for other in idle[:place] if other in tracks)
            if fine := next((other for other in finer if other.can_carry(coarse)), None):
                fine.ledgers = fine.ledgers + coarse.ledgers
                fine.due = min(fine.due, coarse.due)
                tracks.remove(coarse)
                self._place(fine)

    def _new(self, feeds: Wanted) -> list[Track]:
        tracks: dict[tuple[Timeframe, Market | None], Track] = {}
        for feed, override in feeds.items():
            if feed.source not in self._sources:
                raise NextbarError(
                    f"{feed} has an unknown source. Use {', '.join(self._sources)} or {PUSH}."
                )
            source = self._sources[feed.source]
            native = native_timeframe(source, feed.timeframe)
            track = Track(feed.source, feed.symbol, native, override)
            tracks.setdefault((native, override), track).ledgers.append(Ledger(feed, native))
        # Daily bars hold auctions and trades that intraday ones lack, so are never built live.
        intraday = [track for track in tracks.values() if track.timeframe.intraday]
        for track in intraday:
            track.sampled = len(intraday) > 1 and poll_seconds_of(source) is None
        return list(tracks.values())

    def _place(self, track: Track) -> None:
        self.places.update((ledger.feed, (track, ledger)) for ledger in track.ledgers)
