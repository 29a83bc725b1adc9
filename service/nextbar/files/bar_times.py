"""From a file's stamps to its timeframe and bar times: the open in UTC, or the date at 00:00Z."""

from dataclasses import dataclass

import numpy as np

from nextbar.bars import Edge, Float64s
from nextbar.files.stamps import Stamps
from nextbar.files.table import FileError, Integers, Table, commonest, counted, first, time_text
from nextbar.ingest.grid import week_labels
from nextbar.markets import Market
from nextbar.markets.zones import to_instants, to_local
from nextbar.timeframes import DAY, HOUR, MINUTE, WEEK, Timeframe

# Clock changes and half days bring daily stamps a few hours closer.
_SHORTEST_DAY = 19 * HOUR
_REMEDY = "Correct --timeframe, or leave it out."
_KNOWN = {timeframe.seconds: timeframe for timeframe in Timeframe}


@dataclass(frozen=True)
class Labels:
    """Each row's bar time, and the bars' spacing in seconds: None if nothing shows it."""

    time: Integers
    spacing: int | None

    @property
    def timeframe(self) -> Timeframe | None:
        return _KNOWN.get(self.spacing or 0)

    @property
    def intraday(self) -> bool:
        return self.spacing < DAY if self.spacing else bool((self.time % DAY).any())


def label_bars(
    table: Table,
    stamps: Stamps,
    values: Float64s,
    timeframe: Timeframe | None,
    timezone: str | None,
    edge: Edge | None,
) -> Labels:
    zone, wall = stamps.zone or timezone, stamps.wall
    if (wall % MINUTE == MINUTE - 1).all():  # a bar's last second, as in 09:59:59.999
        wall, edge = wall + 1, "close"
    gaps = np.diff(np.sort(wall if stamps.offset is None else wall - stamps.offset, kind="stable"))
    gaps = gaps[gaps > 0]
    if timeframe:
        check_timeframe(timeframe, gaps, timed=stamps.timed)
    spacing = timeframe.seconds if timeframe else find_spacing(gaps)
    if spacing >= DAY if spacing else not (wall % DAY).any():
        dates = _market_days(wall, stamps, zone, edge, daily=spacing == DAY) * DAY
        return Labels(week_labels(dates, edge) if spacing == WEEK else dates, spacing)
    if stamps.offset is not None:
        time = wall - stamps.offset
    else:
        time = _instants(table, wall, values, zone) if zone else wall
    return Labels(_opens(time, spacing) if edge == "close" else time, spacing)


def _opens(closes: Integers, spacing: int | None) -> Integers:
    """A bar opens one length before its close or, if it is a short one, at the close before."""
    if spacing is None:
        raise FileError("one bar's close does not show its open. Give its length with --timeframe.")
    ends, rows = np.unique(closes, return_inverse=True)
    opens = ends - spacing
    opens[1:] = np.maximum(opens[1:], ends[:-1])
    return opens[rows]


def _market_days(
    wall: Integers, stamps: Stamps, zone: str | None, edge: Edge | None, *, daily: bool
) -> Integers:
    """Days since 1970. A stamp may fall on the eve of its trading day, or just after its end."""
    in_utc = stamps.offset is not None and not stamps.offset.any()
    if in_utc and zone and (wall % DAY).any():
        wall = to_local(wall, zone)
    hour = commonest(wall % DAY)
    # Counting from the usual hour keeps a clock change from moving a stamp across midnight.
    days = (wall - hour + DAY // 2) // DAY
    all_week = daily and _weekend_days(days) > len(days) / 5
    if hour < 11 * HOUR:
        shifted = _fits_week_better(days - 1, days) if daily else None
        if shifted and not edge:
            raise FileError("its days run from Tuesday to Saturday. Give --stamps close or open.")
        # A week's midnight names its last day, as in pandas, unless it was written as 23:59:59.
        after = all_week or (stamps.timed and daily) or bool(stamps.wall[0] % MINUTE)
        return days - (edge == "close" and (hour == 0 and after if shifted is None else shifted))
    if edge == "close":
        return days
    shifted = _fits_week_better(days + 1, days) if daily else None
    unzoned = not zone and (in_utc or (all_week and not stamps.zoned and not edge))
    if shifted is None and daily and unzoned and hour < 20 * HOUR:
        raise FileError(
            f"a daily bar at {time_text(wall[0])} UTC may belong to that date or to the next. "
            "Give the market's zone with --timezone."
        )
    evening = hour > 12 * HOUR if all_week and edge else hour >= 17 * HOUR
    return days + (evening if shifted is None else shifted)


def _fits_week_better(moved: Integers, days: Integers) -> bool | None:
    """Whether moving the dates takes them off weekends; None if that shows nothing."""
    after, before = _weekend_days(moved), _weekend_days(days)
    if abs(after - before) <= len(days) / 12 or min(after, before) > len(days) / 4.5:
        return None
    return after < before


def _weekend_days(days: Integers) -> int:
    return int((~np.is_busday(days.astype("M8[D]"))).sum())


def _instants(table: Table, wall: Integers, values: Float64s, zone: str) -> Integers:
    """An hour that the clocks repeat is told apart by the order of the rows."""
    early, late = to_instants(wall, zone, early=True), to_instants(wall, zone)
    # The moment at which the clocks jump may be written by the old clock, as the end of a bar.
    skipped = to_local(late, zone) != wall
    if skipped.any():
        early[skipped] = late[skipped]
        at_jump = to_local(late - 1, zone) == wall - 1
        impossible = skipped & (~at_jump | np.isin(early, early[~skipped]))
        if impossible.any():
            row = first(impossible)
            raise table.error(
                row,
                f"{time_text(wall[row])} did not exist in {zone}, where the clocks went forward. "
                "Give the zone that the file was written in with --timezone.",
            )
    repeated = np.flatnonzero(early != late)
    if (np.diff(wall) < 0).sum() > (np.diff(wall) > 0).sum():
        repeated = repeated[::-1]
    second = _second_pass(repeated.tolist(), wall, values)
    early[second] = late[second]
    return early


def _second_pass(rows: list[int], wall: Integers, values: Float64s) -> list[int]:
    """The rows that come after the clock has stepped back. A copy stays with its original."""
    latest: dict[int, int] = {}
    is_second: dict[tuple[int, bytes], bool] = {}
    second = []
    for row in rows:
        time = int(wall[row])
        stepped_back = time <= latest.get(time // DAY, time - 1)
        if is_second.setdefault((time, values[row].tobytes()), stepped_back):
            second.append(row)
        latest[time // DAY] = max(time, latest.get(time // DAY, time))
    return second


def check_opens(labels: Labels, market: Market) -> None:
    """Days that begin one bar after the open and end at the very close are stamped at closes."""
    time, trades = np.sort(labels.time), market.trades_at
    nights = np.flatnonzero(np.diff(time) > 4 * HOUR)[-20:]
    pairs = zip(time[nights].tolist(), time[nights + 1].tolist(), strict=True)
    length = labels.spacing or 0
    late = [
        trades(end - 1) and not trades(end) and trades(start - 1) and not trades(start - length - 1)
        for end, start in pairs
    ]
    if sum(late) > 0.7 * len(late):
        cause = f"its days begin after {market.calendar} opens, and end just as it closes"
        remedy = "Give --stamps close, or --stamps open if they are not."
        raise FileError(f"{cause}, so its bars seem to be stamped at their close. {remedy}")


def find_spacing(gaps: Integers) -> int | None:
    """Seconds from one bar to the next where none is missing; None without two bars."""
    if not len(gaps):
        return None
    within_day = gaps[gaps < _SHORTEST_DAY]
    if len(within_day) <= 0.2 * len(gaps):
        days = int(np.quantile(np.round(gaps / DAY).clip(1), 0.4, method="lower"))
        return DAY if days <= 4 else WEEK if days <= 8 else days * DAY
    # In a thin market most bars may be missing, so a shorter gap wins if it is frequent too.
    lengths, counts = np.unique(within_day, return_counts=True)
    usual = lengths[counts.argmax()]
    frequent = (2 * counts > counts.max()) & (counts > 2) & (usual % lengths == 0)
    return int(lengths[frequent].min(initial=usual))


def unknown_timeframe(spacing: int | None) -> FileError:
    if spacing is None:
        return FileError("one bar does not show its timeframe. Give it with --timeframe.")
    return FileError(
        f"its bars are {_duration(spacing)} apart, which is none of the timeframes "
        f"{' '.join(Timeframe)}. Export one of those or, if bars are missing, give --timeframe."
    )


def check_timeframe(given: Timeframe, gaps: Integers, *, timed: bool) -> None:
    """Missing bars and a session's short last bar do not contradict a timeframe."""
    if given.intraday and not timed:
        raise FileError(f"it has dates but no times of day, so it is not {given}. {_REMEDY}")
    spacing = find_spacing(gaps)
    if spacing is None or spacing == given.seconds:
        return
    if spacing < given.seconds:
        short = (gaps < given.seconds).sum()
        # Two bars a session, the second of them short, are no sign of a shorter timeframe.
        has_room = len(gaps) > 1 and (gaps[1:] + gaps[:-1] > given.seconds).all()
        fits = given.intraday and short <= (len(gaps) + 1) / 2 and has_room
    else:
        exact = gaps if given.intraday else np.round(gaps / DAY).astype(np.int64) * DAY
        fits = (exact == given.seconds).any() or (exact == commonest(exact)).sum() < 3
    if not fits:
        raise FileError(f"its bars are {_duration(spacing)} apart, not {given}. {_REMEDY}")


def _duration(seconds: int) -> str:
    units = {"day": DAY, "hour": HOUR, "minute": MINUTE, "second": 1}
    name = next(name for name, unit in units.items() if seconds % unit == 0)
    return counted(seconds // units[name], name)
