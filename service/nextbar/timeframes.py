"""The bar lengths that nextbar knows."""

from enum import StrEnum

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY


class Timeframe(StrEnum):
    M1 = "1m"
    M2 = "2m"
    M5 = "5m"
    M10 = "10m"
    M15 = "15m"
    M30 = "30m"
    H1 = "1h"
    H4 = "4h"
    D1 = "1d"
    W1 = "1wk"

    def __init__(self, label: str) -> None:
        unit = label.lstrip("0123456789")
        count = int(label.removesuffix(unit))
        self.seconds = count * {"m": MINUTE, "h": HOUR, "d": DAY, "wk": WEEK}[unit]
        self.intraday = self.seconds < DAY
