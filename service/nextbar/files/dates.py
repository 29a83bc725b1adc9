"""Calendar dates in any common spelling. Their order of fields is settled by the whole column."""

import re
import unicodedata
from contextlib import suppress
from datetime import date

import numpy as np
import pyarrow as pa

from nextbar.files.table import Column, Integers, Table, distinct, first, quoted

YEARS = range(1800, 2200)

_EPOCH = date(1970, 1, 1).toordinal()
_MONTHS = """jan ene gen янв, feb fev фев, mar mrz maer мар, apr avr abr апр,
    may mai mag mei май мая, jun juin giu июн, jul juil lug июл, aug aou ago авг, sep set сен,
    oct okt ott out окт, nov ноя, dec dez dic дек"""
_STAMP = re.compile(
    r"""['="]*(?![0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-)(  # a UUID can begin like a date
        (\w{2,10}\.?,?\ )?(
            \d{1,4}(?P<mark>[-/.\ ])\ ?\d{1,2}(?P=mark)\ ?(\d{4}|\d{1,2})(?![\d,]\d)(?!\d)
          | \d{4}[年년]
          | \d{1,2}(st|nd|rd|th)?[-/.\ ]*(de\ )?[^\W\d]{3,10}[-/.,\ ]*(de\ )?\d{2}
          | [^\W\d]{3,10}[-/.\ ]+\d{1,2}(st|nd|rd|th)?[-/,\ ]+\d{2}
        ).{0,50}
      | \d{8}[-\ T;]+\d.{0,40}
      | -?\d{8,19}(\.\d+)? | \d\d[01]\d[0-3]\d | \d([,.\s]\d{3}){3,}
    )""",
    re.VERBOSE,
)


def looks_like_stamp(cell: str) -> bool:
    return bool(_STAMP.fullmatch(cell))


def read_dates(table: Table, cells: Column, order: str | None) -> Integers:
    """Days since 1970. `order` is the user's word on whether the day or the month comes first."""
    texts, rows = distinct(cells)
    with suppress(pa.ArrowInvalid):
        return np.array(pa.array(texts).cast(pa.date32()).cast(pa.int32()), np.int64)[rows]
    fields = [_fields(text) for text in texts]
    orders = [order] if order else ["dmy", "mdy", "ymd"]
    readings = {order: _days(fields, order) for order in orders}
    whole = {order: days for order, days in readings.items() if len(days) == len(texts)}
    # Two-digit years can come first. The wrong reading turns a step of a day into one of a year.
    ymd = whole.get("ymd")
    if ymd is not None and np.median(np.diff(np.sort(ymd), prepend=ymd.min())) > 99:
        del whole["ymd"], readings["ymd"]
    if not whole:
        best = max(readings, key=lambda order: len(readings[order]))
        fault = len(readings[best])
        raise table.error(first(rows == fault), _not_a_date(texts[fault], best, order))
    if "ymd" in whole and all(np.ptp(whole["ymd"]) < np.ptp(whole[o]) for o in whole if o != "ymd"):
        return whole["ymd"][rows]
    if "dmy" in whole and "mdy" in whole:
        differs = whole["dmy"] != whole["mdy"]
        # No country writes the month first with full stops.
        if differs.any() and "." not in texts[first(differs)]:
            raise table.error(
                first(differs[rows]),
                f"{quoted(texts[first(differs)])} may have the day or the month first, and no "
                "other date settles it. Say which: --dates dmy or --dates mdy.",
            )
    return next(iter(whole.values()))[rows]


def _not_a_date(text: str, order: str, given: str | None) -> str:
    fields = _fields(text)
    if len(_days([fields], "mdy" if order == "dmy" else "dmy")):
        reason = f"--dates {given} says" if given else "the dates above it do"
        part = {"dmy": "day", "mdy": "month", "ymd": "year"}[order]
        return f"{quoted(text)} does not have the {part} first, as {reason}. Correct one of them."
    return f"{quoted(text)} is not a date. Write it as in 2024-01-31."


def _days(dates: list[list[str]], order: str) -> Integers:
    """The dates as far as the first that is impossible in this order."""
    days = []
    with suppress(ValueError):
        for fields in dates:
            days.append(_date(fields, order).toordinal() - _EPOCH)
    return np.array(days, np.int64)


def _date(fields: list[str], order: str) -> date:
    if len(fields) == 1:
        fields = _cut(fields[0])
    if len(fields) == 4:  # the month was named
        order, fields = "myd" if len(fields[2]) == 4 else "mdy", fields[1:]
    elif fields and len(fields[0]) == 4:
        order = "ymd"
    parts = dict(zip(order, fields, strict=True))
    year = int(parts["y"])
    if len(parts["y"]) == 2:
        year += 2000 if year < 69 else 1900
    if year not in YEARS or len(parts["d"]) > 2 or len(parts["m"]) > 2:
        raise ValueError(fields)
    return date(year, int(parts["m"]), int(parts["d"]))


def _cut(digits: str) -> list[str]:
    if len(digits) == 8 and int(digits[:4]) in YEARS and int(digits[4:6]) <= 12:
        return [digits[:4], digits[4:6], digits[6:]]
    return [digits[:2], digits[2:4], digits[4:]] if len(digits) in (6, 8) else []


def _fields(text: str) -> list[str]:
    """The numbers in a date. A month's name comes before them, followed by its number."""
    numbers = re.findall(r"[0-9]+", text[:60])
    if len(numbers) != 2:
        has_typo = re.search(r"[0-9][A-Ya-z]|[A-Za-z][0-9]", text)
        return numbers if len(numbers) in (1, 3) and not has_typo else []
    # The last match counts, since 'mar' may be a Tuesday in front of the real month.
    for word in reversed(re.findall(r"[^\W\d]{3,}", _plain(text))):
        for month, starts in enumerate(_MONTH_STARTS, 1):
            if word.startswith(starts):
                return [word, str(month), *numbers]
    return []


def _plain(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


_MONTH_STARTS = [tuple(_plain(names).split()) for names in _MONTHS.split(",")]
