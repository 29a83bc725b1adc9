"""A column of time stamps, as the clock in the file showed them.

A stamp is cut into its date and its time of day. A million bars have only a few thousand of each,
and each of those is parsed once.
"""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextbar.files.dates import YEARS, read_dates
from nextbar.files.roles import Roles, is_utc
from nextbar.files.table import Column, Integers, Table, distinct, first, matches, quoted
from nextbar.markets.zones import to_local
from nextbar.timeframes import DAY, HOUR, MINUTE

_EARLIEST, _LATEST = ((year - 1970) * 365 * DAY for year in (YEARS.start, YEARS.stop))
_LONGEST_GAP = 15 * 365 * DAY
_SPREADSHEET_EPOCH = 25569  # 1970-01-01, in days as a spreadsheet counts them
_COMPACT = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d([0-5]\d){1,2}$"
_PARTS = (
    r"(?s)^(?P<date>.*?)(?:[-\sT_,;]+(?P<clock>(?:[上下]午|午[前後])?\s*\d{1,2}[:h]\d\d.*"
    r"|\d{6}(?:\D.*)?|\d{1,2}[- ]?[AaPp][Mm]|\d\d\.\d\d\.\d\d))?$"
)
_CLOCK = re.compile(
    r"""(?P<before>[上下]午|午[前後])?\s*
    (?P<hour>\d\d?)(?:[:.h]?(?P<minute>[0-5]\d)(?:[:.]?(?P<second>[0-5]\d)(?:[.,:]\d+)?)?)?
    (?:[-\s]*(?P<half>[ap])\.?\s?m\.?)?\s*
    (?:(?:GMT|UTC)?(?P<sign>[-+])(?P<hours>[01]?\d):?(?P<minutes>[0-5]\d)?(?:\s*[(\[].*|\ \w+)?
      |(?P<zone>[a-z][-\w/+]*))?""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_OFFSET_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_OFFSET_HOURS |= {"MSK": 3, "HKT": 8, "JST": 9, "EDT": -4, "EST": -5, "CDT": -5}
_OFFSET_HOURS |= {"PDT": -7, "PST": -8}
_ZONES = {"ET": "America/New_York", "CT": "America/Chicago"}


@dataclass(frozen=True)
class Stamps:
    """A file's time stamps.

    `wall` is seconds since 1970 on the file's clock, which is `offset` seconds ahead of UTC.
    Stamps without offsets may still name their `zone`. `timed` is false for bare dates.
    """

    wall: Integers
    offset: Integers | None = None
    zone: str | None = None
    timed: bool = True

    @property
    def zoned(self) -> bool:
        return self.offset is not None or self.zone is not None


def read_stamps(table: Table, roles: Roles, order: str | None) -> Stamps:
    column = table.columns[roles.stamp]
    if pa.types.is_timestamp(column.type) and roles.clock is None:
        stamps = _typed(table, column)
    else:
        stamps = (roles.clock is None and _iso(column)) or _written(table, roles, order)
    strange = (stamps.wall < _EARLIEST) | (stamps.wall > _LATEST)
    if strange.any():
        row = first(strange)
        raise table.error(row, f"{table.quote(row, roles.stamp)} is not a likely time. Correct it.")
    if not stamps.zoned and is_utc(table, roles.stamp if roles.clock is None else roles.clock):
        return replace(stamps, offset=np.zeros_like(stamps.wall))
    return stamps


def _typed(table: Table, column: Column) -> Stamps:
    if column.null_count:
        raise table.error(first(column.is_null().to_numpy(False)), "the time is empty. Fill it in.")
    utc = column.to_numpy().astype("datetime64[s]").astype(np.int64)
    if column.type.tz is None:
        return Stamps(utc)
    if re.fullmatch(r"[-+][01]\d:[0-5]\d", column.type.tz):
        wall = utc + int(_time_of_day(f"00:00{column.type.tz}")[1] or 0)
    else:
        wall = to_local(utc.clip(2 * _EARLIEST, 2 * _LATEST), column.type.tz)
    return Stamps(wall, wall - utc)


def _iso(column: Column) -> Stamps | None:
    """The commonest stamps, ISO times with no offset or in UTC, need no cutting up."""
    if column.type != pa.string() or column.null_count or ":" not in column[0].as_py():
        return None
    in_utc = pc.all(pc.ends_with(column, "Z")).as_py()
    kind = pa.timestamp("s", "UTC" if in_utc else None)
    try:
        column[:100].cast(kind)  # a conversion that fails is slow, so a sample goes first
        wall = column.cast(kind).cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    return Stamps(wall, np.zeros_like(wall) if in_utc else None)


def _written(table: Table, roles: Roles, order: str | None) -> Stamps:
    cells = table.text(roles.stamp)
    if matches(cells[:100], r"^['=\"]").any():
        cells = pc.utf8_trim(cells, "'=\"")
    if matches(cells[:100], r"^\d([^\d]\d{3}){3,}$").all():  # an epoch with its thousands set off
        cells = pc.replace_substring_regex(cells, r"\D", "")
    sample = cells[:100]
    if matches(sample, _COMPACT).all():
        dates, clocks = pc.utf8_slice_codeunits(cells, 0, 8), pc.utf8_slice_codeunits(cells, 8)
    elif matches(sample, r"^(-?\d{9,}|\d{5}|\d[.,]\d+[eE]\+?\d+)([.,]\d+)?$").mean() > 0.5:
        stamps = _counted(table, cells)
        if roles.clock is None:
            return stamps
        return _at(table, stamps.wall // DAY, _padded(table.text(roles.clock)))
    else:
        dates, clocks = _parts(cells)
    if roles.clock is not None:
        clocks = _padded(table.text(roles.clock))
    return _at(table, read_dates(table, dates, order), clocks)


def _counted(table: Table, cells: Column) -> Stamps:
    """Epochs in seconds down to nanoseconds, or a spreadsheet's count of days."""
    try:
        counts = cells.cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        counts = _fractional(table, cells)
    size = np.abs(counts.astype(np.float64))
    if np.median(size) < 1e5:
        wall = np.round((counts.clip(-1e6, 1e6) - _SPREADSHEET_EPOCH) * DAY).astype(np.int64)
        return Stamps(wall, timed=bool((wall % DAY).any()))
    # Archives change their unit midway, so each value has its own, unless some lie around 1970.
    unit = 1000 ** np.searchsorted([5e9, 5e12, 5e15], size.max() if counts.min() < 0 else size)
    seconds = (counts // unit).clip(2 * _EARLIEST, 2 * _LATEST).astype(np.int64)
    # A lost digit moves an epoch by decades.
    if np.ptp(seconds) > _LONGEST_GAP and np.diff(np.sort(seconds)).max() > _LONGEST_GAP:
        raise _not_a_time(table, cells, int(np.abs(seconds - np.median(seconds)).argmax()))
    return Stamps(seconds, np.zeros_like(seconds))


def _fractional(table: Table, cells: Column) -> Column:
    if (rounded := matches(cells, r"^\d[.,]\d{1,5}E\+\d+$")).mean() > 0.5:
        cause = f"a spreadsheet has rounded the time to {quoted(cells[first(rounded)].as_py())}"
        raise table.error(first(rounded), f"{cause}. Use the file as it was exported.")
    valid = matches(cells, r"^-?\d{1,19}([.,]\d*)?([eE]\+?\d\d?)?$")
    if not valid.all():
        raise _not_a_time(table, cells, first(~valid))
    return pc.replace_substring(cells, ",", ".").cast(pa.float64()).to_numpy()


def _not_a_time(table: Table, cells: Column, row: int) -> Exception:
    return table.error(row, f"{quoted(cells[row].as_py())} is not a time like the others. Fix it.")


def _parts(cells: Column) -> tuple[Column, Column]:
    """Dates and times of day. Where all line up, slicing is many times faster than a pattern."""
    example = cells[0].as_py()
    if found := re.fullmatch(r"([!-9;-~]+)[ T](\d\d?:.*)", example):
        end = found.end(1)
        between = pc.utf8_slice_codeunits(cells, end, end + 1)
        if pc.all(pc.equal(between, example[end])).as_py():
            return pc.utf8_slice_codeunits(cells, 0, end), pc.utf8_slice_codeunits(cells, end + 1)
    spaced = pc.replace_substring_regex(cells, r"[\x{a0}\x{202f}]", " ")
    spaced = pc.replace_substring_regex(spaced, r"^(\d{8})[ T](\d{4})$", r"\1 \200")
    parts = pc.extract_regex(spaced, _PARTS)
    return parts.field("date"), parts.field("clock")


def _padded(clocks: Column) -> Column:
    """Times that were saved as numbers get their leading zeros back: 93000 is 09:30:00."""
    texts, rows = distinct(clocks)
    if any(re.fullmatch(r"0\d+", text) for text in texts):
        return clocks
    width = 6 if any(text.isdigit() and len(text) > 4 for text in texts) else 4
    if all(text.isdigit() and len(text) <= 2 for text in texts):
        width = 2
    return pa.array([text.zfill(width) if text.isdigit() else text for text in texts]).take(rows)


def _at(table: Table, days: Integers, clocks: Column) -> Stamps:
    texts, rows = distinct(clocks)
    seconds: list[int] = []
    zones: list[int | str | None] = []
    for index, text in enumerate(texts):
        try:
            second, zone = _time_of_day(text)
        except ValueError:
            cause = f"{quoted(text)} is not a time of day. Write it as in 09:30 or 09:30+01:00."
            raise table.error(first(rows == index), cause) from None
        if zones and zone != zones[0] and not (isinstance(zone, int) and isinstance(zones[0], int)):
            cause = f"the time {quoted(text)} does not give its zone as {quoted(texts[0])} does"
            raise table.error(first(rows == index), f"{cause}. Write all times alike.")
        seconds.append(second)
        zones.append(zone)
    wall = days * DAY + np.array(seconds, np.int64)[rows]
    if isinstance(zones[0], int):
        return Stamps(wall, np.array(zones, np.int64)[rows])
    return Stamps(wall, zone=zones[0], timed=any(texts))


def _time_of_day(text: str) -> tuple[int, int | str | None]:
    """Seconds since midnight, and the offset in seconds or the zone's name if there is one."""
    if not text:
        return 0, None
    if not (found := _CLOCK.fullmatch(" ".join(text.split()))):
        raise ValueError(text)
    hour = int(found["hour"])
    if half := found["half"] or found["before"]:
        if hour > 12:
            raise ValueError(text)
        hour = hour % 12 + 12 * (half in ("p", "P", "下午", "午後"))
    seconds = hour * HOUR + int(found["minute"] or 0) * MINUTE + int(found["second"] or 0)
    if seconds > DAY:
        raise ValueError(text)
    if found["sign"]:
        offset = int(found["hours"]) * HOUR + int(found["minutes"] or 0) * MINUTE
        return seconds, offset if found["sign"] == "+" else -offset
    name = found["zone"]
    if name and name.upper() in _OFFSET_HOURS:
        return seconds, _OFFSET_HOURS[name.upper()] * HOUR
    if name and "/" not in name and name not in _ZONES:
        raise ValueError(text)
    return seconds, _ZONES.get(name, name)
