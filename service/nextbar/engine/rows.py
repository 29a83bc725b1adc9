"""Turns the models' predictions into the rows that bots get, and enters them in the record."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextbar.bars import Bars, Times
from nextbar.engine.recording import Entries, with_issued
from nextbar.engine.state import State
from nextbar.markets import Market
from nextbar.markets.zones import to_instants
from nextbar.schema import FIELDS, QUANTILE_FIELDS, Forecast
from nextbar_models import FIRST_FORECAST, PREDICTION, REASONS, LogReturns

DECIMALS = 10  # more than float32 models know, even of a one-minute currency bar
LATE_SHARE = 0.1
MISSING = "input_missing"
_SAME_NAME = [name for name in PREDICTION.names or () if name in FIELDS]
_ROUNDED = [*QUANTILE_FIELDS, *(name for name in _SAME_NAME if FIELDS[name].kind is float)]
_REASONS = np.array(REASONS, object)


def issue_rows(
    state: State,
    market: Market,
    bars: Bars,
    closes: Times,
    log_returns: LogReturns,
    predictions: NDArray[np.void],
    models: list[str],
    issued: Sequence[Forecast],
    now: float | None,
    horizon: int | None,
) -> list[Forecast]:
    """The rows that are not `issued` yet, by bar and then by horizon, or of one `horizon` alone."""
    cursor, timeframe = state.cursor, state.series.feed.timeframe
    horizons = np.array(state.series.config.horizons)
    targets, ends = _expected_times(state, market, bars, log_returns, predictions["gap_seconds"])
    expiries, next_bar = ends[:, 0], predictions[:, 0]
    for name in _ROUNDED:
        predictions[name] = predictions[name].round(DECIMALS)

    # Only the newest bar can be live: the others' successors are in hand already.
    live = np.zeros(ends.shape, np.bool_)
    live[-1] = is_live = now is not None and now < expiries[-1]
    late = bool(is_live and now > targets[-1] + LATE_SHARE * (expiries[-1] - targets[-1]))
    if late:
        next_bar["signal"][-1] = 0

    new = np.ones(ends.shape, np.bool_)
    new[: max(0, FIRST_FORECAST - 1 - cursor.bars)] = False
    if cursor.first_row is not None:
        new[bars.time < cursor.first_row] = False
    scored = Entries(predictions, ends, new, live)
    if issued:
        exist = _issued_mask(bars, horizons, issued)
        scored, new = with_issued(scored, state, bars, issued), new & ~exist
        _keep_between(predictions, scored.predictions, exist)
    if cursor.first_live is None and scored.live.any():
        cursor.first_live = int(bars.time[scored.live.any(axis=1).argmax()])
    scored.add_to(state, log_returns, market.open_times(bars.time, timeframe))

    bar, column = np.nonzero(new if horizon is None else new & (horizons == horizon))
    cells = _cells(predictions[bar, column], bars.close[bar], horizons[column])
    times = {"bar_time": bars.time, "target_time": targets, "expires_at": expiries}
    cells |= {name: values[bar].tolist() for name, values in times.items()}
    cells |= {
        "issued_at": closes[bar].tolist(),
        "ends_at": ends[bar, column].tolist(),
        "model": map(models.__getitem__, bar.tolist()),
        "origin": repeat("replay"),
    }
    rows = list(map(Forecast, *(cells[name] for name in FIELDS)))
    if now is not None and is_live:
        for row in rows[bar.searchsorted(len(bars) - 1) :]:
            row.issued_at, row.origin = int(now), "late" if late else "live"
            if late and row.horizon == 1 and row.reason != MISSING:
                row.reason = "late"
    return rows


def _cells(
    predictions: NDArray[np.void], closes: NDArray[np.float64], horizons: NDArray[np.int64]
) -> dict[str, Any]:
    """The fields that follow from the predictions, each as a list."""
    columns = {name: predictions[name] for name in _SAME_NAME} | {
        "horizon": horizons,
        "close": closes,
        "expected_close": closes * np.exp(predictions["expected_return"]),
        "reason": _REASONS[predictions["reason"]],
    }
    cells = {name: column.tolist() for name, column in columns.items()}
    for name in ("expected_return", "expected_close", "p_up"):
        cells[name] = [None if value != value else value for value in cells[name]]
    for group, names in QUANTILE_FIELDS.items():
        cells |= zip(names, predictions[group].T.tolist(), strict=True)
    return cells


def _expected_times(
    state: State, market: Market, bars: Bars, log_returns: LogReturns, pauses: Times
) -> tuple[Times, Times]:
    """When each bar's successor should open, [n], and each horizon's last bar close, [n, H]."""
    timeframe, ahead = state.series.feed.timeframe, np.array(state.series.config.horizons) - 1
    if market.calendar:
        return market.expected_times(bars.time, timeframe, state.series.config.horizons)
    # The pauses that followed these times of week before, on the wall clock, are the best guess.
    before_last = bars.time[:, None] + ahead * timeframe.seconds
    if pauses.any():
        paused = log_returns.local_time[:, None] + ahead * timeframe.seconds + pauses
        paused = to_instants(paused, market.zone) if timeframe.intraday else paused
        before_last = np.where(pauses > 0, paused, before_last)
    opens, closes = market.next_bars(before_last.ravel(), timeframe)
    return opens[:: len(ahead)], closes.reshape(before_last.shape)


def _issued_mask(
    bars: Bars, horizons: NDArray[np.int64], issued: Sequence[Forecast]
) -> NDArray[np.bool_]:
    times = [[row.bar_time for row in issued if row.horizon == n] for n in horizons.tolist()]
    return np.column_stack([np.isin(bars.time, of_horizon) for of_horizon in times])


def _keep_between(
    fresh: NDArray[np.void], issued: NDArray[np.void], exist: NDArray[np.bool_]
) -> None:
    """A horizon that is added later must not contradict the rows that its bars have already."""
    for name, sign in (("low_quantiles", -1), ("high_quantiles", 1), ("volatility", 1)):
        sizes = sign * issued[name]
        sizes[~exist] = np.nan
        least = np.fmax.accumulate(sizes, axis=1)
        most = np.fmin.accumulate(sizes[:, ::-1], axis=1)[:, ::-1]
        fresh[name] = sign * np.fmax(np.fmin(sign * fresh[name], most), least)
    closes, lows, highs = (fresh[name] for name in QUANTILE_FIELDS)
    partly = exist.any(axis=1)
    # The lows' levels but the first, and the highs' but the last, are also the close's.
    closes[partly, :, :4] = np.maximum(closes[partly, :, :4], lows[partly, :, 1:])
    closes[partly, :, 3:] = np.minimum(closes[partly, :, 3:], highs[partly, :, :-1])
    closes[partly] = np.sort(closes[partly])
