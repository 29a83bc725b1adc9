"""Numbers as they are written for people: '$1,234.50', '1 234,5', '1.2M'."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextbar.bars import Float64s
from nextbar.files.table import Column, Integers, Table, first, matches

_SAMPLE_ROWS = 500
_SPACE = r"\s\x{a0}\x{2009}\x{202f}"
_CURRENCY = r"[A-Z]{0,2}\$|[A-Z]{3}|(?i:zł|kr|fr|rs|kč)\.?"
# Any short sign outside ASCII is a currency, however it was decoded, unless it changes the value.
_SIGN = r"[^\x00-\x7f\p{Pd}\x{2212}\pN万萬亿億]{1,3}\.?"
_MISSING = (
    r"(?i)^(\p{Pd}*|\.|nan|null|none|n/?[ad]|n\.a\.|#n/?[av]|#н/д|<na>|.*(dividend|split).*)$"
)
_EXPONENTS = {
    r"k|tsd|тыс|mil": 3,
    r"万|萬": 4,
    r"m|mn|mio|mln|млн|\x{41c}": 6,
    r"亿|億": 8,
    r"b|bn|mrd|mld|md|млрд": 9,
    r"t": 12,
}
_MARKS = {"point": (r"\.", ","), "comma": (",", r"\.")}


def find_decimal(table: Table, prices: Sequence[int], volumes: Sequence[int]) -> str:
    """The decimal mark, 'point' or 'comma', that the prices or else the volumes prove."""
    prices = [column for column in prices if table.columns[column].type == pa.string()]
    for columns, rows in ((prices, _SAMPLE_ROWS), (prices, None), (volumes, None)):
        if not (prices and columns):
            continue
        cells = pa.concat_arrays([table.text(column, rows) for column in columns])
        votes = {mark: matches(cells, _proof(mark)).sum() for mark in _MARKS}
        if any(votes.values()):
            return max(votes, key=lambda mark: votes[mark])
    return _by_magnitude(table, prices) if prices else _of_volumes(table, volumes)


def _of_volumes(table: Table, volumes: Sequence[int]) -> str:
    texts = (table.text(column, _SAMPLE_ROWS) for column in volumes)
    return "comma" if any(matches(text, _proof("comma")).any() for text in texts) else "point"


def _proof(decimal: str) -> str:
    """What can be written only with this decimal mark, as 1.5, 0.123 and 1,234,567 with a point."""
    mark, group = _MARKS[decimal]
    return (
        rf"^[^.,]*(\d{mark}(\d{{1,2}}|\d{{4,}})(\D*$|[eE])|(\d{{4}}|\b0){mark}\d+\D*$)"
        rf"|\d{group}\d{{3}}{mark}\d|\d{group}\d{{2,3}}{group}\d{{3}}\D*$"
    )


def _by_magnitude(table: Table, prices: Sequence[int]) -> str:
    """Every mark is followed by three digits. Beside 998, '1,002' is a thousand and two."""
    cells = pa.concat_arrays([table.text(column) for column in prices])
    points, commas = matches(cells, r"\d\.\d"), matches(cells, r"\d,\d")
    marked = points | commas
    if not marked.any():
        return "point"
    if (matches(cells, r"\d") & ~marked).any():
        spans = {mark: _span(_parsed(cells, mark, scaled=False)) for mark in _MARKS}
        return min(spans, key=lambda mark: spans[mark])
    if not commas.any() and table.separator != ";":
        return "point"
    column, row = divmod(first(marked), len(table))
    raise table.error(
        row,
        f"the mark in {table.quote(row, prices[column])} may set off decimals or thousands, and "
        "no other value settles it. Name the decimal mark: --decimal point or --decimal comma.",
    )


def _span(values: Float64s) -> float:
    known = values[np.isfinite(values) & (values > 0)]
    return float(np.ptp(np.log(known))) if len(known) else np.inf


def read_numbers(table: Table, column: int, decimal: str, *, scaled: bool = False) -> Float64s:
    """NaN where a cell is empty, and infinity where it is not a number. `scaled` allows '1.2M'."""
    cells = table.columns[column]
    if pa.types.is_timestamp(cells.type):
        return np.full(len(cells), np.inf)
    with suppress(pa.ArrowInvalid):
        if cells.type == pa.string() and decimal == "comma":
            # A point means thousands here, so it must not survive into the plain conversion.
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
        # A conversion that fails is slow, so a sample goes first.
        _floats(cells[:_SAMPLE_ROWS])
        return _floats(cells)
    return _parsed(table.text(column), decimal, scaled=scaled)


def _floats(cells: Column) -> Float64s:
    values: Float64s = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return values


def _parsed(cells: Column, decimal: str, *, scaled: bool) -> Float64s:
    encoded = cells.dictionary_encode()  # prices repeat, and each is worked out once
    written = encoded.dictionary
    unit = _CURRENCY if scaled else f"{_CURRENCY}|{_SIGN}"
    around = rf"^[='\"{_SPACE}]*(?:{unit})?[{_SPACE}]*|[{_SPACE}]*(?:{unit})?\"?$"
    text = pc.replace_substring_regex(written, around, "")
    if scaled and matches(text, r"\pL\.?$").any():
        for suffix, exponent in _EXPONENTS.items():
            pattern = rf"(?i)(\d)[{_SPACE}]*(?:{suffix})\.?$"
            text = pc.replace_substring_regex(text, pattern, rf"\1e{exponent}")
    mark, group = _MARKS[decimal]
    gap = rf"[{group}'\x{{2019}}{_SPACE}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({gap}\d{{2,3}})*{gap}\d{{3}})"
    valid = matches(text, rf"^[-+]?({whole}({mark}\d*)?|{mark}\d+)([eE][-+]?\d{{1,3}})?$")
    digits = pc.replace_substring_regex(text.filter(valid), gap, "")
    values = np.full(len(text), np.inf)
    values[valid] = _floats(pc.replace_substring(digits, ",", "."))
    values[matches(written, _MISSING) | matches(text, r"^\p{Pd}$")] = np.nan
    rows: Integers = encoded.indices.to_numpy()
    return values[rows]
