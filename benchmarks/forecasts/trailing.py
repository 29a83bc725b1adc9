"""How often trailing stops are touched, on the wide sample."""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.forecasts.histories import ABSENT, BARS, horizon_forecasts
from benchmarks.forecasts.losses import HORIZONS
from benchmarks.forecasts.samples import Member, by_class, measured, sample, sample_parser
from benchmarks.tables import accuracy_doc, print_table
from nextbar.bars import Float64s
from nextbar.client import Risk
from nextbar.schema import QUANTILE_FIELDS


def retreats(prices: Float64s, bars: int, sign: int) -> Float64s:
    """The largest log move against a trade from its best price, over the bars after each.

    A bar that closes up is taken to go open, low, high, close, and any other open, high, low,
    close. `prices` are logs over the previous close, and `sign` is 1 for a long and -1 for a short.
    """
    opened, high, low, close = (prices + np.append(0, prices[:-1, 3].cumsum())[:, None]).T
    rose = close > opened
    path = np.column_stack([opened, np.where(rose, low, high), np.where(rose, high, low), close])
    windows = sliding_window_view(sign * path.ravel()[3:], 4 * bars + 1)[::4]
    return np.asarray((np.maximum.accumulate(windows, axis=1) - windows).max(axis=1))


def _measure(member: Member) -> pd.Series:
    dataset = member.dataset()
    prices, predicted, rates = dataset.log_returns().prices, horizon_forecasts(dataset), {}
    for column, bars in enumerate(HORIZONS):
        rows = predicted[: len(prices) - bars, column]
        table = pd.concat(
            [pd.DataFrame(rows[group], columns=names) for group, names in QUANTILE_FIELDS.items()],
            axis=1,
        )
        for side, sign in (("long", 1), ("short", -1)):
            reached = -sign * np.expm1(-sign * retreats(prices, bars, sign))
            touched = reached >= Risk(table).trailing_stop(0.05, side)
            rates[f"{side.title()}, {bars}"] = 100 * touched[member.first :].mean()
    return pd.Series(rates)


def main(tuning: bool, most: int | None) -> None:
    members = sample(tuning, most)
    table = by_class(measured(_measure, members), members).map("{:.1f}".format)
    doc = None if most else accuracy_doc(tuning)
    print_table("5% trailing stops: touched, %", ["Class", *table], table.itertuples(), doc)


if __name__ == "__main__":
    arguments = sample_parser().parse_args()
    if BARS.is_dir():
        main(arguments.tuning, arguments.series)
    else:
        print(ABSENT)
