"""What a user can say about a file that the file does not say itself."""

from dataclasses import dataclass
from typing import Literal

from nextbar.timeframes import Timeframe


@dataclass(frozen=True)
class FileOptions:
    """`timezone` is the market's zone; without it, stamps that carry no offset are UTC."""

    timeframe: Timeframe | None = None
    timezone: str | None = None
    stamps: Literal["open", "close"] = "open"
    dates: Literal["dmy", "mdy"] | None = None
    decimal: Literal["point", "comma"] | None = None
