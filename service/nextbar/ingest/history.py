"""A symbol's history in one go."""

from nextbar.bars import Bars, Feed
from nextbar.ingest.ledger import Ledger
from nextbar.ingest.track import NoBars, Track
from nextbar.markets import Market
from nextbar.sources.protocol import Source, native_timeframe
from nextbar.timeframes import Timeframe


def fetch_history(
    source: Source, symbol: str, timeframe: Timeframe, now: int, market: Market | None = None
) -> tuple[Bars, Market]:
    """The closed bars that a collector would first deliver. `market` is as in `Watch`."""
    native = native_timeframe(source, timeframe)
    track = Track("", symbol, native, market)
    track.ledgers.append(Ledger(Feed("", symbol, timeframe), native))
    updates = track.digest(source.fetch(symbol, native, None, now), now)
    if not updates:
        raise NoBars(f"No {timeframe} bar of {symbol} has closed yet. Try a shorter timeframe.")
    return updates[0].bars, updates[0].market
