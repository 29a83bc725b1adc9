"""From a file's stamps to the bars' labels: the open in UTC, or the market's date at 00:00Z."""

from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np

from nextbar.bars import Float64s
from nextbar.files.options import FileOptions
from nextbar.files.spacing import check_timeframe, find_spacing, gaps_between, known_timeframe
from nextbar.files.stamps import Stamps
from nextbar.files.table import FileError, Integers, Table, commonest
from nextbar.files.zones import find_zone, spelled, to_utc, to_wall
from nextbar.ingest.labels import SATURDAY, week_labels, weekdays
from nextbar.timeframes import DAY, HOUR, MINUTE, WEEK, Timeframe


@dataclass(frozen=True)
class Labels:
    """`time` has an entry for each row. `spacing` is in seconds, and None if nothing shows it."""

    time: Integers
    spacing: int | None

    @property
    def timeframe(self) -> Timeframe | None:
        return known_timeframe(self.spacing)

    @property
    def intraday(self) -> bool:
        return self.spacing < DAY if self.spacing else bool((self.time % DAY).any())


def label_bars(table: Table, stamps: Stamps, values: Float64s, options: FileOptions) -> Labels:
    name = stamps.zone or options.timezone
    zone = find_zone(name) if name else None
    closes = options.stamps == "close"
    wall = stamps.wall
    if (wall % MINUTE == MINUTE - 1).all():  # a bar's last second, as in 09:59:59.999
        wall, closes = wall + 1, True
    gaps = gaps_between(wall if stamps.offset is None else wall - stamps.offset)
    if options.timeframe:
        check_timeframe(options.timeframe, gaps, timed=stamps.timed)
    spacing = options.timeframe.seconds if options.timeframe else find_spacing(gaps)
    if spacing >= DAY if spacing else not (wall % DAY).any():
        dates = _market_days(wall, stamps, zone, closes=closes, daily=spacing == DAY) * DAY
        return Labels(week_labels(dates, closes=closes) if spacing == WEEK else dates, spacing)
    if stamps.offset is not None:
        time = wall - stamps.offset
    else:
        time = to_utc(table, wall, values, zone) if zone else wall
    return Labels(_opens(time, spacing) if closes else time, spacing)


def _opens(closes: Integers, spacing: int | None) -> Integers:
    """A bar opens one length before its close or, if it is a short one, at the close before."""
    if spacing is None:
        raise FileError("one bar's close does not show its open. Give its length with --timeframe.")
    ends, rows = np.unique(closes, return_inverse=True)
    opens = ends - spacing
    opens[1:] = np.maximum(opens[1:], ends[:-1])
    return opens[rows]


def _market_days(
    wall: Integers, stamps: Stamps, zone: ZoneInfo | None, *, closes: bool, daily: bool
) -> Integers:
    """Days since 1970. A stamp may fall on the eve of its trading day, or just after its end."""
    if not stamps.timed:
        return wall // DAY
    in_utc = stamps.offset is not None and not stamps.offset.any()
    if in_utc and zone and (wall % DAY).any():
        wall = to_wall(wall, zone)
    hour = commonest(wall % DAY)
    # Counting from the usual hour keeps a clock change from moving a stamp across midnight.
    days = (wall - hour + DAY // 2) // DAY
    if closes and hour < 11 * HOUR:
        shifted = _fits_week_better(days - 1, days) if daily else None
        return days - (hour == 0 if shifted is None else shifted)
    if closes or hour < 11 * HOUR:
        return days
    shifted = _fits_week_better(days + 1, days) if daily else None
    if shifted is None and daily and in_utc and not zone and hour < 20 * HOUR:
        raise FileError(
            f"a daily bar at {spelled(wall[0])} UTC may belong to that date or to the next. "
            "Give the market's zone with --timezone."
        )
    all_week = _weekend_days(days) > len(days) / 5
    evening = hour > 12 * HOUR if all_week else hour >= 17 * HOUR
    return days + (evening if shifted is None else shifted)


def _fits_week_better(moved: Integers, days: Integers) -> bool | None:
    """Whether moving the dates takes them off weekends; None if that shows nothing."""
    after, before = _weekend_days(moved), _weekend_days(days)
    if abs(after - before) <= len(days) / 12 or min(after, before) > len(days) / 4.5:
        return None
    return after < before


def _weekend_days(days: Integers) -> int:
    return int((weekdays(days * DAY) >= SATURDAY).sum())
