"""The hours of US futures and indices that trade on the stock market's days, at other times."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextbar.bars import Times
from nextbar.markets.sessions import Sessions, month_and_day, weekday
from nextbar.markets.zones import to_instants
from nextbar.timeframes import DAY, HOUR, MINUTE

CHICAGO = "America/Chicago"


class Product(NamedTuple):
    """Local times, as hour * 100 + minute. An `opens` after `closes` is on the day before.

    `half_day` is the close on the stock market's half days.
    """

    zone: str
    opens: int
    closes: int
    half_day: int
    pause: tuple[int, int] | None = None
    bond_holidays: bool = False


CALENDARS = {
    "CME-DAILY": Product(CHICAGO, 1700, 1600, 1245),  # CMES less holidays, which have no daily bar
    "CME-GRAINS": Product(CHICAGO, 1900, 1320, 1205, pause=(745, 830)),
    "CME-LIVESTOCK": Product(CHICAGO, 830, 1305, 1205),
    "CBOE-VIX": Product(CHICAGO, 215, 1515, 1215, pause=(815, 830)),
    "CBOE-YIELDS": Product(CHICAGO, 720, 1400, 1300, bond_holidays=True),
}


def sessions(product: Product, stocks: Sessions) -> Sessions:
    """The product's sessions on the days of these, the New York Stock Exchange's."""
    kept = ~(_bond_holidays(stocks.day) & product.bond_holidays)
    days, half = stocks.day[kept], (stocks.close - stocks.open < 5 * HOUR)[kept]
    opens = days + _seconds(product.opens) - DAY * (product.opens > product.closes)
    closes = days + np.where(half, _seconds(product.half_day), _seconds(product.closes))
    anchors, starts, ends = opens, opens, closes
    if product.pause:
        pauses, resumes = (days + _seconds(time) for time in product.pause)
        unbroken = (opens < days) & _without_evening(days - DAY)
        opens = np.where(unbroken, resumes, opens)
        starts = np.sort(np.concatenate([opens, resumes[~unbroken]]))
        ends = np.sort(np.concatenate([pauses[~unbroken], closes]))
    readings = anchors, opens, closes, starts, ends
    return Sessions(product.zone, days, *(to_instants(times, product.zone) for times in readings))


def _bond_holidays(days: Times) -> NDArray[np.bool_]:
    """Columbus Day and Veterans Day."""
    date, monday = month_and_day(days), weekday(days) == 0
    found: NDArray[np.bool_] = (date == 1111) | monday & np.isin(date, [*range(1008, 1015), 1112])
    return found


def _without_evening(days: Times) -> NDArray[np.bool_]:
    """New Year's Day, Independence Day, Christmas and Thanksgiving."""
    date = month_and_day(days)
    thanksgiving = (weekday(days) == 3) & np.isin(date, range(1122, 1129))
    found: NDArray[np.bool_] = np.isin(date, [101, 704, 1225]) & (weekday(days) < 5) | thanksgiving
    return found


def _seconds(time: int) -> int:
    return time // 100 * HOUR + time % 100 * MINUTE
