"""Prices and volumes, from numbers as people write them: '$1,234.50', '1 234,5', '1.2M'."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextbar.bars import CLOSE, COLUMNS, VOLUME, Float64s
from nextbar.files.roles import PRICES, Roles, price_names
from nextbar.files.table import Column, FileError, Table, distinct, first, matches, quoted
from nextbar.ingest import sanity

_SAMPLE_ROWS = 500
_FEW = 500  # one row in so many may be unusable
_SPACE = r"\s\x{a0}\x{2009}\x{202f}"
_CURRENCY = r"[A-Z]{0,2}\$|[A-Z]{3}|(?i:zł|kr|fr|rs|kč)\.?"
# Any short sign outside ASCII is a currency, however it was decoded, unless it changes the value.
_SIGN = r"[^\x00-\x7f\p{Pd}\x{2212}\pN万萬亿億]{1,3}\.?"
_MISSING = (
    r"(?i)^(\p{Pd}*|\.|nan|null|none|n/?[ad]|n\.a\.|#n/?[av]|#н/д|<na>|.*(dividend|split).*)$"
)
_EXPONENTS = {"k|tsd|тыс|mil": 3, "万|萬": 4, r"m|mn|mio|mln|млн|\x{41c}": 6, "亿|億": 8}
_EXPONENTS |= {"b|bn|mrd|mld|md|млрд": 9, "t": 12}
_MARKS = {"point": (r"\.", ","), "comma": (",", r"\.")}


def read_values(
    table: Table, roles: Roles, features: Sequence[int], decimal: str | None
) -> tuple[Table, Float64s, list[str]]:
    """The rows that have prices, their `COLUMNS` and then their features, and notes on the rest."""
    volumes = [column for columns in roles.volumes for column in columns]
    decimal = decimal or find_decimal(table, roles.prices, volumes[:1], features)
    values = np.empty((len(table), len(COLUMNS) + len(features)), order="F")
    for index, column in enumerate(roles.prices):
        values[:, index] = read_numbers(table, column, decimal)
    prices, priced, notes = values[:, :VOLUME], sanity.priced(values), []
    if not priced.all():
        few = min(max(2, len(table) // _FEW), priced.sum() // 2)
        notes = _check_unpriced(table.only(~priced), roles, prices[~priced], few)
        table, values = table.only(priced), np.asfortranarray(values[priced])
    prices = values[:, :VOLUME]
    if "ts_event" in table.names and len(table) and prices.min() > 1e5 and not (prices % 1).any():
        prices /= 1e9
        notes.append("The prices are read as Databento writes them, in billionths.")
    values[:, VOLUME] = _volume(table, roles, decimal, values[:, CLOSE])
    for index, column in enumerate(features, len(COLUMNS)):
        values[:, index] = read_feature(table, column, decimal)
    return table, values, notes


def _check_unpriced(table: Table, roles: Roles, prices: Float64s, few: int) -> list[str]:
    """Rows may lack prices, or be remarks or the header again. A `few` may not be above zero."""
    dated = matches(table.text(roles.stamp), r"^[^#]*\d.*\d.*\d")
    remark = ~np.isfinite(prices).any(axis=1) & ~dated
    _check_repeated_headers(table.only(remark), roles)
    placeholder = ((prices == 0) | np.isnan(prices)).all(axis=1)
    wrong = (np.isinf(prices) | (prices <= 0)) & ~(remark | placeholder)[:, None]
    if (unread := wrong & np.isinf(prices)).any():
        row, index = divmod(first(unread.ravel()), VOLUME)
        price = COLUMNS[index] if table.names else "price"
        value = table.quote(row, roles.prices[index])
        raise table.error(row, f"the {price} {value} is not a number. Correct or remove the row.")
    if (rows := wrong.any(axis=1)).sum() > few:
        (found,) = table.note(rows, "a price is not above zero in {}")
        raise FileError(f"{found} Remove them, or adjust prices by ratio, not by subtraction.")
    filled = reduce(np.add, (matches(table.text(c), ".") for c in (roles.stamp, *roles.prices)))
    lack = "prices above zero" if (prices[~placeholder] <= 0).any() else "prices"
    return table.note(filled, "Dropped {} without " + lack)


def _check_repeated_headers(remarks: Table, roles: Roles) -> None:
    """Files that were joined end to end must agree on the order of their columns."""
    for role, column in zip(PRICES, roles.prices, strict=True):
        texts, rows = distinct(remarks.text(column))
        for index, text in enumerate(texts[:100]):
            if set(price_names([text])) - {role}:
                cause = f"a second header has {quoted(text)} where the {role} was"
                raise remarks.error(first(rows == index), f"{cause}. Keep one order of columns.")


def _volume(table: Table, roles: Roles, decimal: str, close: Float64s) -> Float64s:
    if not roles.volumes or not len(table):
        return np.full(len(table), np.nan)
    choices = roles.volumes
    if not table.names:
        # An adjusted close or an average price may stand between the prices and the volume.
        moves_with_price = _follows(read_numbers(table, choices[0][0], decimal, scaled=True), close)
        choices = choices[1:] if moves_with_price and len(choices) > 1 else choices[:1]
    sums = [reduce(np.add, (_amounts(table, c, decimal) for c in columns)) for columns in choices]
    # Brokers who know no traded volume write zeros there, beside a count of ticks.
    return max(sums, key=lambda volume: np.count_nonzero(volume > 0))


def _follows(values: Float64s, close: Float64s) -> bool:
    known = np.isfinite(values) & (values > 0)
    ratio = np.log(values[known]) - np.log(close[known])
    return len(ratio) > 1 and bool(
        abs(np.median(ratio)) < 3 and np.median(abs(np.diff(ratio))) < 0.02
    )


def _amounts(table: Table, column: int, decimal: str) -> Float64s:
    amounts = read_numbers(table, column, decimal, scaled=True)
    amounts = np.where(amounts == -1, np.nan, amounts)  # Interactive Brokers' "no volume"
    wrong = np.isinf(amounts) | (amounts < 0)
    if wrong.any():
        row = first(wrong)
        cause = "is not a number" if np.isinf(amounts[row]) else "is negative"
        raise table.error(row, f"the volume {table.quote(row, column)} {cause}. Correct it.")
    return amounts


def read_feature(table: Table, column: int, decimal: str) -> Float64s:
    cells = table.columns[column]
    if cells.type == pa.string():
        cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
        for word, digit in (("true|wahr", "1"), ("false|falsch", "0")):
            cells = pc.replace_substring_regex(cells, rf"(?i)^\s*({word})\s*$", digit)
    values = read_numbers(replace(table, columns=(cells,)), 0, decimal, scaled=True)
    if np.isinf(values).any():
        row = first(np.isinf(values))
        cause = f"the feature {quoted(table.names[column])} is {table.quote(row, column)}"
        raise table.error(row, f"{cause}. Write a finite number, true or false, or leave it empty.")
    return values


def find_decimal(table: Table, prices: Sequence[int], *others: Sequence[int]) -> str:
    """The decimal mark, 'point' or 'comma', that the prices or else the other columns prove."""
    for columns, rows in ((prices, _SAMPLE_ROWS), *((each, None) for each in (prices, *others))):
        if texts := [table.text(c, rows) for c in columns if table.columns[c].type == pa.string()]:
            votes = {mark: matches(pa.concat_arrays(texts), _proof(mark)).sum() for mark in _MARKS}
            if any(votes.values()):
                return max(votes, key=lambda mark: votes[mark])
    prices = [column for column in prices if table.columns[column].type == pa.string()]
    return _by_magnitude(table, prices) if prices else "point"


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
    return np.asarray(cells.cast(pa.float64(), safe=False))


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
    return np.asarray(values.take(encoded.indices))
