"""What a user can say about a file that the file does not say itself."""

from dataclasses import dataclass
from typing import Literal

from nextbar.timeframes import Timeframe


@dataclass(frozen=True)
class FileOptions:
    """How to read a file. Without the market's `timezone`, stamps with no offset are UTC."""

    timeframe: Timeframe | None = None
    timezone: str | None = None
    stamps: Literal["open", "close"] = "open"
    dates: Literal["dmy", "mdy"] | None = None
    decimal: Literal["point", "comma"] | None = None
