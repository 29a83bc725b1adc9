"""What the collector is asked for, and where it puts what it gets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from nextbar.bars import Bars, Feed
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market


@dataclass(frozen=True)
class Watch:
    """A series, its extra inputs, and the user's own word on its market.

    A `market` without a calendar changes the zone and keeps the source's calendar.
    """

    feed: Feed
    inputs: tuple[Feed, ...] = ()
    market: Market | None = None


class Shelf(Protocol):
    """The keeper of bars. It is called from several threads at once."""

    def bars(self, feed: Feed, *, last: int) -> Bars:
        """The newest stored bars."""
        ...

    def market(self, feed: Feed) -> Market | None:
        """The market as last stored."""
        ...

    def deliver(self, updates: Sequence[BarUpdate]) -> None:
        """Stores them, or raises to have them fetched again. Inputs come before their series."""
        ...
