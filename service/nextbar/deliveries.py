"""Closed bars on their way from a source to the engine and the store."""

from dataclasses import dataclass

from nextbar.bars import Bars, Feed, Rebase
from nextbar.markets import Market


@dataclass(frozen=True)
class Delivery:
    """Bars that are new, revised or fill a gap. `rebase` applies to the stored bars first."""

    feed: Feed
    market: Market
    bars: Bars
    rebase: Rebase | None = None
