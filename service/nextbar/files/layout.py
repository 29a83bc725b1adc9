"""Finding the separator, the header and the first row of bars among a text's first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

from nextbar.files.dates import looks_like_stamp
from nextbar.files.names import is_symbol, price_names, time_columns
from nextbar.files.table import FileError, quoted

SEPARATORS = ("\t", ";", "|", ",", " ")
HEAD_LINES = 200

_NUMBER = re.compile(r"\W*[A-Z]{0,3}\W*\d[\d\s.,'\u2019]*(e[-+]?\d+)?\s?\S{0,4}", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """`start` is the number of lines above the first bar; `width` counts a typical row's cells."""

    separator: str
    names: tuple[str, ...]
    start: int
    width: int
    header_line: int = 0
    symbol: str | None = None


def cells_of(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]


def count_numbers(cells: list[str]) -> int:
    return sum(len(cell) < 40 and bool(_NUMBER.fullmatch(cell)) for cell in cells)


def has_stamp(cells: list[str]) -> bool:
    return any(map(looks_like_stamp, cells))


def find_layout(lines: list[str]) -> Layout:
    for number, line in enumerate(lines):
        rows = {sep: cells_of(line, sep) for sep in SEPARATORS if sep in line}
        for separator, cells in rows.items():
            if _is_header(cells) and _splits_what_follows(lines[number + 1 :], separator):
                return _below_header(lines, number, separator)
        for separator, cells in rows.items():
            if _is_bar(cells) and not _header_follows(lines[number + 1 :], separator):
                return _without_header(lines, number, separator)
    number, line = next((n, line) for n, line in enumerate([*lines, "?"], 1) if line.strip())
    raise FileError(
        f"{quoted(line)} does not begin a file of bars. Expected columns for the time, open, high, "
        "low and close, with or without a header.",
        f"line {number}",
    )


def _is_header(cells: list[str]) -> bool:
    return len(price_names(cells)) >= 3 and not has_stamp(cells)


def _is_bar(cells: list[str]) -> bool:
    return len(cells) >= 5 and has_stamp(cells) and count_numbers(cells) >= 4


def _splits_what_follows(lines: list[str], separator: str) -> bool:
    """A title can name the prices too, as in 'Open High Low Close of Brent'."""
    rows = [cells_of(line, separator) for line in lines[:20] if line.strip()]
    return not rows or (not _is_header(rows[0]) and any(len(cells) >= 4 for cells in rows))


def _header_follows(lines: list[str], separator: str) -> bool:
    """A line of dates and figures may be a summary above the real table."""
    rows = [cells_of(line, separator) for line in lines[:3]]
    return any(map(_is_header, rows))


def _without_header(lines: list[str], start: int, separator: str) -> Layout:
    width = _typical_width(lines[start:], separator)
    above = cells_of(lines[start - 1], separator) if start else []
    if sum(map(bool, above)) >= 5 and abs(len(above) - width) <= 1:
        # Names that are not known must not be passed over: the columns could be anything.
        if count_numbers(above) < 4:
            return _below_header(lines, start - 1, separator)
        start -= 1
    return Layout(separator, (), start, width)


def _below_header(lines: list[str], header: int, separator: str) -> Layout:
    names = cells_of(lines[header].lstrip("#"), separator)
    start = header + 1
    while start < len(lines):
        cells = cells_of(lines[start], separator)
        if cells and not is_symbol(cells[0]) and (has_stamp(cells) or count_numbers(cells) >= 4):
            break
        start += 1
    width = _typical_width(lines[start:], separator) or len(names)
    if width == len(names) + 1 and _has_row_names(names, cells_of(lines[start], separator)):
        names.insert(0, "")
    symbol = _symbol(lines, header, start, separator)
    return Layout(separator, tuple(names), start, width, header + 1, symbol)


def _has_row_names(names: list[str], cells: list[str]) -> bool:
    """R writes no name above its first column."""
    if not time_columns(names):
        return bool(cells[-1])
    return not looks_like_stamp(cells[0]) and time_columns(names)[0] == 0 and has_stamp(cells[1:2])


def _typical_width(lines: list[str], separator: str) -> int:
    widths = Counter(len(cells_of(line, separator)) for line in lines[:50] if separator in line)
    return widths.most_common(1)[0][0] if widths else 0


def _symbol(lines: list[str], header: int, start: int, separator: str) -> str | None:
    """The symbol from a second header row, which pandas writes for a download from yfinance."""
    prices = price_names(cells_of(lines[header], separator)).values()
    columns = sorted(column for rivals in prices for column in rivals)
    for number in range(max(header - 1, 0), start):
        cells = cells_of(lines[number], separator)
        above = [cells[column] for column in columns if column < len(cells) and cells[column]]
        symbols = list(dict.fromkeys(above))
        if number == header or len(above) < 4:
            continue
        labelled = any(map(is_symbol, cells))
        if labelled and len(symbols) > 1:
            raise FileError(
                f"the file mixes the symbols {quoted(symbols[0])} and {quoted(symbols[1])}. "
                "Keep one symbol in each file.",
                f"line {number + 1}",
            )
        if labelled or (len(symbols) == 1 and not cells[0] and symbols[0].isupper()):
            return symbols[0]
    return None
