"""Which forecast the record scores for each bar.

Rows are scored as they were issued, against the bars as they now stand. The exception is a replay
row that was made from data which has since been revised. Nobody could trade it, and it is a
backtest of the wrong data, so the forecast that the rebuild makes is scored in its place.
"""

from collections.abc import Sequence
from copy import deepcopy
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from nextbar.bars import Bars, Float64s, Times
from nextbar.engine.state import State
from nextbar.schema import QUANTILE_FIELDS, Forecast
from nextbar_models import LogReturns

_NEIGHBOURS = 4  # on each side
_MISMATCH = 0.25  # of the interquartile range; unrelated prices give about 0.7


class Entries(NamedTuple):
    """For each bar and horizon, the forecast that was made at the bar's close."""

    predictions: NDArray[np.void]
    ends: Times
    """When its last bar was expected to close; 0 if it can never be scored."""
    counted: NDArray[np.bool_]
    live: NDArray[np.bool_]

    def add_to(self, state: State, log_returns: LogReturns, opens: Times) -> None:
        """Enters them in the record."""
        cursor, config, expiries = state.cursor, state.series.config, self.ends[:, 0]
        # A bar that opened after the forecast expired holds more than one bar's move.
        follows = opens < np.concatenate([[cursor.expires_at or 0], expiries[:-1]])
        cursor.expires_at = int(expiries[-1])
        state.record.add(
            log_returns,
            self.predictions,
            opens=opens,
            follows=follows,
            deadlines=self.ends,
            issued=self.counted,
            live=self.live,
            cost=config.cost,
        )


def with_issued(fresh: Entries, state: State, bars: Bars, issued: Sequence[Forecast]) -> Entries:
    """`fresh` with the issued rows in its place. Those whose own bar is gone count as unscored."""
    scored = deepcopy(fresh)
    for column, horizon in enumerate(state.series.config.horizons):
        rows = [row for row in issued if row.horizon == horizon]
        gone = _overlay(Entries._make(table[:, column] for table in scored), state, bars, rows)
        for row, live in zip(gone, _live(gone), strict=True):
            state.record.add_unscored(horizon, live=live, has_extremes=row.volatility is not None)
    return scored


def _overlay(
    scored: Entries, state: State, bars: Bars, issued: Sequence[Forecast]
) -> list[Forecast]:
    """Writes one horizon's rows over it. Returns those whose bar is gone."""
    predictions, ends, counted, live = scored
    live[np.isin(bars.time, _column(issued, "bar_time"))] = False
    revised = state.cursor.revisions.since
    rows = [r for r in issued if r.origin != "replay" or revised is None or r.bar_time < revised]
    times, is_live = _column(rows, "bar_time"), _live(rows)
    at = bars.time.searchsorted(times).clip(max=len(bars) - 1)
    found = bars.time[at] == times
    gone = list(compress(rows, ~found))
    if found.any():
        rows, at = list(compress(rows, found)), at[found]
        for name in ("expected_return", "p_up", "expected_height", "volatility", "signal"):
            predictions[name][at] = _column(rows, name)
        for group, names in QUANTILE_FIELDS.items():
            predictions[group][at] = _table(rows, names)
        ends[at] = np.where(_of_other_bars(rows, bars.close[at]), 0, _column(rows, "ends_at"))
        counted[at], live[at] = True, is_live[found]
    return gone


def _live(rows: Sequence[Forecast]) -> NDArray[np.bool_]:
    return np.array([row.origin != "replay" for row in rows], bool)


def _of_other_bars(rows: Sequence[Forecast], closes: Float64s) -> NDArray[np.bool_]:
    """Which rows were made from a run of bars that others have replaced, as after a new zone.

    A split moves all closes alike and a bad tick moves one, so neither counts.
    """
    ratios = np.log(_column(rows, "close") / closes)
    # One bar's range, so that a bar's rows get much the same answer at every horizon.
    widths = (_column(rows, "q75") - _column(rows, "q25")) / np.sqrt(_column(rows, "horizon"))
    differs = np.abs(np.diff(ratios, prepend=ratios[0])) > _MISMATCH * widths
    around = sliding_window_view(np.pad(differs, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
    mostly: NDArray[np.bool_] = around.sum(axis=1) > _NEIGHBOURS
    return mostly


def _column(rows: Sequence[Forecast], name: str) -> NDArray[np.float64]:
    return np.array([getattr(row, name) for row in rows], float)


def _table(rows: Sequence[Forecast], names: Sequence[str]) -> NDArray[np.float64]:
    return np.column_stack([_column(rows, name) for name in names])
