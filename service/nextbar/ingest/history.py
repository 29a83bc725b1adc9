"""A symbol's history in one go."""

from nextbar.bars import Bars, Feed
from nextbar.ingest.cursor import Cursor
from nextbar.ingest.subscription import NoBars, Subscription
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.sources.protocol import Source, native_timeframe
from nextbar.timeframes import Timeframe


def fetch_history(
    source: Source, symbol: str, timeframe: Timeframe, now: int, market: Market | None = None
) -> BarUpdate:
    """The closed bars that a collector would first deliver. `market` is as in `Watch`."""
    native = native_timeframe(source, timeframe)
    subscription = Subscription("", symbol, native, market)
    subscription.cursors.append(Cursor(Feed("", symbol, timeframe), native))
    updates = subscription.digest(
        source.fetch(symbol, native, None, now), now, lambda feed: Bars.empty()
    )
    if not updates:
        raise NoBars(f"No {timeframe} bar of {symbol} has closed yet. Try a shorter timeframe.")
    return updates[0]
