"""Prices and volumes: which rows have them, and whether they make bars."""

from functools import reduce

import numpy as np

from nextbar.bars import CLOSE, COLUMNS, VOLUME, Float64s, widened
from nextbar.files import names
from nextbar.files.columns import Roles
from nextbar.files.numbers import find_decimal, read_numbers
from nextbar.files.table import Table, counted, distinct, first, matches, quoted
from nextbar.ingest import sanity


def read_values(
    table: Table, roles: Roles, decimal: str | None
) -> tuple[Table, Float64s, list[str]]:
    """The rows that have prices, their values in the order of `COLUMNS`, and notes on the rest."""
    volumes = [column for columns in roles.volumes for column in columns]
    decimal = decimal or find_decimal(table, roles.prices, volumes[:1])
    values = np.empty((len(table), len(COLUMNS)), order="F")
    for index, column in enumerate(roles.prices):
        values[:, index] = read_numbers(table, column, decimal)
    prices = values[:, :VOLUME]
    notes: list[str] = []
    priced = sanity.priced(values)
    if not priced.all():
        notes = _check_unpriced(table.only(~priced), roles, prices[~priced])
        table, values = table.only(priced), np.asfortranarray(values[priced])
    values[:, VOLUME] = _volume(table, roles, decimal, values[:, CLOSE])
    return table, values, notes


def _check_unpriced(table: Table, roles: Roles, prices: Float64s) -> list[str]:
    """Rows may lack prices, or be remarks or the header again. They may not have wrong prices."""
    dated = matches(table.text(roles.stamp), r"^[^#]*\d.*\d.*\d")
    remark = ~np.isfinite(prices).any(axis=1) & ~dated
    _check_repeated_headers(table.only(remark), roles)
    placeholder = ((prices == 0) | np.isnan(prices)).all(axis=1)
    wrong = (np.isinf(prices) | (prices <= 0)) & ~(remark | placeholder)[:, None]
    if wrong.any():
        row, index = divmod(first(wrong.ravel()), VOLUME)
        price = f"the {COLUMNS[index] if table.names else 'price'}"
        cause = "is not a number" if np.isinf(prices[row, index]) else "is not above zero"
        value = table.quote(row, roles.prices[index])
        raise table.error(row, f"{price} {value} {cause}. Correct or remove the row.")
    filled = np.logical_or.reduce(
        [matches(table.text(c), ".") for c in (roles.stamp, *roles.prices)]
    )
    if not filled.any():
        return []
    count, place = counted(filled.sum(), "row"), table.place(first(filled))
    return [f"Dropped {count} without prices (the first at {place})."]


def _check_repeated_headers(remarks: Table, roles: Roles) -> None:
    """Files that were joined end to end must agree on the order of their columns."""
    for role, column in zip(names.PRICES, roles.prices, strict=True):
        texts, rows = distinct(remarks.text(column))
        for index, text in enumerate(texts[:100]):
            if set(names.price_names([text])) - {role}:
                raise remarks.error(
                    first(rows == index),
                    f"a second header has {quoted(text)} where the {role} was. "
                    "Keep one order of columns in a file.",
                )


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
    if len(ratio) < 2:
        return False
    return bool(abs(np.median(ratio)) < 3 and np.median(abs(np.diff(ratio))) < 0.02)


def _amounts(table: Table, column: int, decimal: str) -> Float64s:
    amounts = read_numbers(table, column, decimal, scaled=True)
    amounts = np.where(amounts == -1, np.nan, amounts)  # Interactive Brokers' "no volume"
    wrong = np.isinf(amounts) | (amounts < 0)
    if wrong.any():
        row = first(wrong)
        cause = "is not a number" if np.isinf(amounts[row]) else "is negative"
        raise table.error(row, f"the volume {table.quote(row, column)} {cause}. Correct it.")
    return amounts


def enclosed(table: Table, values: Float64s) -> tuple[Float64s, list[str]]:
    """The values with high and low widened where they lie slightly inside the open or close."""
    inside = sanity.outside_range(values, 0)
    if not inside.any():
        return values, []
    far, missed = sanity.outside_range(values), sanity.outside_range(values, 1e-6)
    # Rounding apart, misses in most rows mean wrong columns, such as an adjusted close.
    wrong = far if far.any() or missed.sum() <= max(len(values) / 3, 5) else missed
    if wrong.any():
        raise table.error(
            first(wrong),
            f"{sanity.range_error(values, first(wrong))} ({counted(wrong.sum(), 'row')} like it). "
            "Correct the row, or the columns' names.",
        )
    count, place = counted(inside.sum(), "bar"), table.place(first(inside))
    note = f"Widened the high or low of {count} to enclose open and close (the first at {place})."
    return widened(values), [note]
