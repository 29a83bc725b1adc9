"""What a source of bars must do. One method is enough:

    class Broker:
        def fetch(self, symbol, timeframe, start, now):
            times, values = my_api.candles(symbol, timeframe.seconds, since=start)
            return Reply(Bars(times, values), Market("America/New_York", "XNYS"))

A source passes on what it was told. The collector decides when to ask, holds back bars that have
not closed, drops rows without prices, repairs splits and units, and retries.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from nextbar.bars import Bars, Feed
from nextbar.errors import NextbarError
from nextbar.markets import Market
from nextbar.settings import Instrument
from nextbar.system.ratelimit import RateLimiter
from nextbar.timeframes import Timeframe


class Split(NamedTuple):
    """From the bar labelled `time` on, one old share is `ratio` new ones."""

    time: int
    ratio: float


@dataclass(frozen=True)
class Reply:
    """A source's answer. Only the bars, which may end in a forming one, and the market are needed.

    `splits`: those that the source reports in the period.
    `as_of`: the instant of the newest trade that the bars reflect. With it, the collector learns
        the feed's delay and knows when a bar that is closed by the clock is also complete.
    `delay_seconds`: how far the source is known to run behind the market.
    `auction_seconds`: how long after a session's close its last bar may still change.
    `subunit`: 100 if prices may flip between, say, pence and pounds.
    `timeframe`: that of the bars, if they are finer than was asked; the collector sums them up.
    `whole`: the bars are a whole history whatever the `start`, in order, as a file's are. The
        stored bars are then made to match wherever it changes.
    `clock`: the source's own time when it answered. No bar counts as closed after it, whatever the
        service's clock says.
    `pause_seconds`: the longest recent time without a trade, if such intervals have no bar. A
        missing bar is then not waited for, and is no outage until it lasts far longer.
    """

    bars: Bars
    market: Market
    splits: tuple[Split, ...] = ()
    as_of: int | None = None
    delay_seconds: float = 0.0
    auction_seconds: int = 0
    subunit: int | None = None
    timeframe: Timeframe | None = None
    whole: bool = False
    clock: int | None = None
    pause_seconds: int = 0


class Source(Protocol):
    """Gives bars. It is called from several threads at once, and may have these attributes:

    `timeframes`: those that it can be asked for (default: all). Others are built from them.
    `poll_seconds`: set it if asking costs nothing, as for a local file. The source is then asked
        that often as well as at each bar's close, open market or not, and with no back-off.
    `rate_limiter`: the `RateLimiter` that its requests wait for. History is then loaded apart from
        new bars, and a series that the limit makes late says so.
    `set_instruments(instruments, joined)`: a method that is told, before any fetch and after each
        change of the watchlist, the settings of its feeds, and which are joined to another feed.
    """

    def fetch(self, symbol: str, timeframe: Timeframe, start: int | None, now: int) -> Reply:
        """The bars labelled `start` or later, as far back as the source has them; more do no harm.

        A `start` of None asks for as much history as is useful: some 5,000 bars or more.
        `now` is the service's clock, in seconds since 1970. A failure raises `SourceError`.
        """
        ...


class SourceError(NextbarError):
    """A fetch failed, and may succeed later. `kind` labels it in the metrics."""

    kind = "failed"


class Throttled(SourceError):  # noqa: N818
    """The source wants fewer requests. All its feeds back off together."""

    kind = "throttled"

    def __init__(self, message: str = "", retry_seconds: int = 0) -> None:
        super().__init__(message)
        self.retry_seconds = retry_seconds  # the wait that the source asked for


class Unreachable(SourceError):  # noqa: N818
    """The source could not be connected to, or did not answer in time."""

    kind = "unreachable"


class Blocked(SourceError):  # noqa: N818
    """The source refuses this host, as it may a whole country. All its feeds back off together."""

    kind = "blocked"


class UnknownSymbol(SourceError):  # noqa: N818
    """The source has no such symbol, so asking again soon is no use."""

    kind = "unknown_symbol"


def poll_seconds_of(source: Source) -> float | None:
    return getattr(source, "poll_seconds", None)


def rate_limiter_of(source: Source) -> RateLimiter | None:
    limiter = getattr(source, "rate_limiter", None)
    return limiter if isinstance(limiter, RateLimiter) else None


def set_instruments(
    sources: Mapping[str, Source], instruments: Mapping[Feed, Instrument], joined: Collection[Feed]
) -> None:
    """Tells each source that asks for them the settings of its own feeds."""
    for name, source in list(sources.items()):
        if method := getattr(source, "set_instruments", None):
            own = {feed: item for feed, item in instruments.items() if feed.source == name}
            method(own, own.keys() & joined)


def native_timeframe(source: Source, timeframe: Timeframe) -> Timeframe:
    """What to ask the source for: the coarsest that fits, since it reaches furthest back."""
    offered: list[Timeframe] = [Timeframe(t) for t in getattr(source, "timeframes", Timeframe)]
    fitting = [native for native in offered if timeframe.seconds % native.seconds == 0]
    if not fitting:
        raise SourceError(
            f"This source has no {timeframe} bars, nor any to build them from. "
            f"It offers {', '.join(offered)}."
        )
    return max(fitting, key=lambda native: native.seconds)
