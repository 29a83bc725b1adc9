"""Closed bars on their way from a source to the engine and the store."""

from dataclasses import dataclass

from nextbar.bars import Bars, Feed, PriceAdjustment
from nextbar.markets import Market


@dataclass(frozen=True)
class BarUpdate:
    """A change to a feed's stored bars: first `adjustment`, then `deleted`, then `bars`."""

    feed: Feed
    market: Market
    bars: Bars
    """Those that are new, revised or fill a gap."""
    adjustment: PriceAdjustment | None = None
    deleted: tuple[int, int] | None = None
    """The span of stored bars to remove, both ends included."""
    delay_seconds: float | None = None
    """How far the source says that it runs behind its market."""
    pushed: tuple[int, int] | None = None
    """The span of the batch that a push brought, its unchanged bars included."""

    def applied(self, stored: Bars) -> Bars:
        """The stored bars after the adjustment and the deletion."""
        if self.adjustment:
            stored = stored.adjusted(self.adjustment)
        return stored.without(*self.deleted) if self.deleted else stored
