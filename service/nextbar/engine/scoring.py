"""Which forecast the record scores for each bar.

Rows are scored as they were issued, against the bars as they now stand. The exception is a replay
row that was made from data which has since been revised. Nobody could trade it, and it is a
backtest of the wrong data, so the forecast that the rebuild makes is scored in its place.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from nextbar.bars import OPEN, Bars, Float64s, Times
from nextbar.engine.state import State
from nextbar.schema import Forecast
from nextbar_models import QUANTILES, Forecaster, LogReturns

QUANTILE_FIELDS = [f"q{round(100 * level):02}" for level in QUANTILES]
_NEIGHBOURS = 4  # on each side
_MISMATCH = 0.25  # of the interquartile range; unrelated prices give about 0.7


class Scored(NamedTuple):
    """For each bar, the forecast that was made at its close."""

    predictions: NDArray[np.void]
    expiries: Times
    counted: NDArray[np.bool_]
    live: NDArray[np.bool_]

    def add_to(self, state: State, log_returns: LogReturns, opens: Times) -> NDArray[np.bool_]:
        """Enters them in the record. Returns which bars scored the forecast before them."""
        cursor = state.cursor
        # A bar that opened after the forecast expired holds more than one bar's move.
        follows = opens < np.concatenate([[cursor.expires_at or 0], self.expiries[:-1]])
        follows &= np.concatenate([[state.record.pending], self.counted[:-1]])
        state.record.add(
            log_returns,
            self.predictions,
            issued=self.counted,
            follows=follows,
            live=self.live,
            cost=state.series.config.cost,
        )
        cursor.expires_at = int(self.expiries[-1])
        return follows


def with_issued(fresh: Scored, state: State, bars: Bars, issued: Sequence[Forecast]) -> Scored:
    """`fresh` with the issued rows in its place. Those whose own bar is gone count as unscored."""
    predictions, expiries, counted, live = deepcopy(fresh)
    live[np.isin(bars.time, _column(issued, "bar_time"))] = False
    revised = state.cursor.revisions.since
    rows = [r for r in issued if r.origin != "replay" or revised is None or r.bar_time < revised]
    times, is_live = _column(rows, "bar_time"), _column(rows, "origin") != "replay"
    at = bars.time.searchsorted(times).clip(max=len(bars) - 1)
    found = bars.time[at] == times
    state.record.add_unscored(is_live[~found])
    if not found.any():
        return Scored(predictions, expiries, counted, live)

    rows, at = [row for row, there in zip(rows, found, strict=True) if there], at[found]
    for name in ("expected_return", "p_up", "expected_height", "signal"):
        predictions[name][at] = _column(rows, name)
    predictions["quantiles"][at] = np.column_stack(
        [_column(rows, name) for name in QUANTILE_FIELDS]
    )
    expiries[at] = np.where(_of_other_bars(rows, bars.close[at]), 0, _column(rows, "expires_at"))
    counted[at], live[at] = True, is_live[found]
    return Scored(predictions, expiries, counted, live)


def _of_other_bars(rows: Sequence[Forecast], closes: Float64s) -> NDArray[np.bool_]:
    """Which rows were made from a run of bars that others have replaced, as after a new zone.

    A split moves all closes alike and a bad tick moves one, so neither counts.
    """
    ratios = np.log(_column(rows, "close") / closes)
    widths = _column(rows, "q75") - _column(rows, "q25")
    differs = np.abs(np.diff(ratios, prepend=ratios[0])) > _MISMATCH * widths
    around = sliding_window_view(np.pad(differs, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
    mostly: NDArray[np.bool_] = around.sum(axis=1) > _NEIGHBOURS
    return mostly


def _column(rows: Sequence[Forecast], name: str) -> NDArray[np.float64]:
    return np.array([getattr(row, name) for row in rows])


def retested(state: State, cost: float, bars: Bars, rows: Sequence[Forecast]) -> State:
    """The state at another cost. Only the signal's test depends on that, and it is run again."""
    series = state.series.at_cost(cost)
    state = state.copy()
    state.cursor.series = series
    state.forecaster = Forecaster(series.config, state.forecaster.to_bytes())
    trades = np.append(np.log(bars.close / bars.values[:, OPEN]), np.nan)
    following = bars.time.searchsorted(_column(rows, "bar_time"), "right")
    quantiles = np.column_stack([_column(rows, name) for name in QUANTILE_FIELDS])
    state.forecaster.retest(_column(rows, "expected_return"), quantiles, trades[following])
    return state
