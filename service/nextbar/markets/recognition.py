"""Recognises a series' market from the times at which its bars pause and resume."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextbar.bars import Times
from nextbar.markets import moscow
from nextbar.markets.market import Market
from nextbar.markets.sessions import FIT, SHORTEST_PAUSE
from nextbar.markets.zones import to_local
from nextbar.timeframes import DAY, HOUR, MINUTE, Timeframe

SLACK = 10 * MINUTE  # for auctions, and for first and last minutes without a trade


class Hours(NamedTuple):
    """The usual local times, as hour * 100 + minute, at which trading resumes and pauses."""

    zone: str
    calendar: str | None
    opens: tuple[int, ...]
    closes: tuple[int, ...]


# The commoner market comes first, and wins a tie.
USUAL_HOURS = (
    Hours("America/New_York", "XNYS", (930,), (1600,)),
    Hours("America/New_York", None, (400, 700, 800), (2000,)),
    Hours("UTC", "FX", (1700,), (1700,)),  # read in New York
    Hours("America/Chicago", "CMES", (1700,), (1600,)),
    Hours("Europe/London", "XLON", (800,), (1630,)),
    Hours("Europe/Berlin", "XETR", (900,), (1730,)),
    Hours("Asia/Tokyo", "XTKS", (900, 1230), (1130, 1500, 1530)),
    Hours("Asia/Hong_Kong", "XHKG", (930, 1300), (1200, 1600)),
    Hours("Asia/Shanghai", "XSHG", (930, 1300), (1130, 1500)),
    Hours("Asia/Kolkata", "XBOM", (915,), (1530,)),
    Hours("Asia/Seoul", "XKRX", (900,), (1530,)),
    Hours("Australia/Sydney", "XASX", (1000,), (1600,)),
    Hours(moscow.ZONE, "MOEX", (650, 700, 950, 1000), (1850, 2350)),
)

# One zone for each common set of dates on which clocks change.
CHANGING_ZONES = ("America/New_York", "Europe/London", "Australia/Sydney")


def recognise(times: Times, timeframe: Timeframe) -> Market | None:
    """The market that bars with these ascending labels are of.

    It has a calendar if a well-known one predicts their pauses, and only a zone if their hours
    show no more than that. None for daily and weekly bars, for bars that never pause, and in doubt.
    """
    pauses = np.flatnonzero(np.diff(times) >= timeframe.seconds + SHORTEST_PAUSE)
    if not timeframe.intraday or not len(pauses):
        return None
    lasts, firsts = times[pauses], times[pauses + 1]
    candidates = [hours for hours in USUAL_HOURS if _keeps(hours, lasts, firsts, timeframe)]

    best, best_fit = None, FIT
    for zone, calendar, *_ in [hours for hours in candidates if hours.calendar]:
        name = moscow.calendar_shown_by(times) if calendar == "MOEX" else calendar
        market = Market(zone, name)
        fit = _share_predicted(market.with_grid(times, timeframe), times, timeframe)
        if fit == 1:
            return market
        if fit > best_fit:
            best, best_fit = market, fit
    if best is not None:
        return best
    shown = _zone_shown_by(firsts)
    # One outage in long bars can match some market's hours by chance.
    if shown is None and candidates and (len(pauses) > 1 or timeframe.seconds <= SLACK):
        shown = _clock_of(candidates[0])
    return None if shown is None else Market(shown)


def _clock_of(hours: Hours) -> str:
    """Currencies keep New York's week, though their days turn in UTC."""
    return "America/New_York" if hours.calendar == "FX" else hours.zone


def _keeps(hours: Hours, lasts: Times, firsts: Times, timeframe: Timeframe) -> bool:
    """Whether most pauses run from one of the usual closes to one of the usual opens."""

    def hold(labels: Times, readings: tuple[int, ...]) -> NDArray[np.bool_]:
        seconds = np.array([[time // 100 * HOUR + time % 100 * MINUTE] for time in readings])
        into_bar = (seconds - to_local(labels, _clock_of(hours)) + SLACK) % DAY - SLACK
        near: NDArray[np.bool_] = (into_bar <= timeframe.seconds + SLACK).any(axis=0)
        return near

    return bool(np.mean(hold(lasts, hours.closes) & hold(firsts, hours.opens)) >= FIT)


def _share_predicted(market: Market, times: Times, timeframe: Timeframe) -> float:
    """Of the pauses in the calendar or in the bars, the share on whose end both agree."""
    expected = market.next_bars(times[:-1], timeframe)[0]
    actual = market.open_times(times[1:], timeframe)
    closes = market.close_times(times[:-1], timeframe)
    pauses = np.maximum(expected, actual) - closes >= SHORTEST_PAUSE
    # All the bars inside one of the calendar's pauses expect the same open, and count once.
    opens, firsts = np.unique(expected[pauses], return_index=True)
    agreed = np.abs(opens - actual[pauses][firsts]) <= SLACK
    return float(agreed.mean()) if len(agreed) else 0.0


def _zone_shown_by(firsts: Times) -> str | None:
    """The zone on whose clock the opens repeat most, if they moved when that clock changed."""

    def repeats(zone: str) -> int:
        shifts = (np.diff(to_local(firsts, zone)) + SLACK) % DAY
        return int(np.count_nonzero(shifts <= 2 * SLACK))

    zone = max(("UTC", *CHANGING_ZONES), key=repeats)
    return zone if zone != "UTC" and repeats(zone) >= max(3, FIT * len(firsts)) else None
