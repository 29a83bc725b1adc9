"""Stops and position sizes against ATR, and how often the stops are touched."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.forecasts import peers
from benchmarks.forecasts.comparisons import SETS, of_sets, paired, ratio, with_interval
from benchmarks.forecasts.histories import DAILY, INTRADAY, first_scored, horizon_forecasts, real
from benchmarks.tables import print_table
from nextbar.research import scoring
from nextbar.research.intervals import Pair
from nextbar_models import FIRST_TRAINING, LogReturns, outcomes
from nextbar_models.compiled import Float64s, Rows

_HORIZONS = (1, 5, 20)
_LOSSES = {f"Stop loss, {bars}": bars for bars in _HORIZONS} | {"Volatility loss": _HORIZONS[-1]}
_TOUCHED = {"low_q01": 0, "low_q05": 1, "high_q95": 8, "high_q99": 9}
_HELD_FOR_A_DAY = ("ETHUSDT_1h", "EURUSD_1h")


def report(tuning: bool) -> None:
    pairs, ratios, touches = {}, {}, []
    for name in INTRADAY | DAILY:
        dataset = real(name, tuning)
        log_returns, predicted = dataset.log_returns(), horizon_forecasts(dataset)
        pairs[name] = dict(zip(_LOSSES, losses(log_returns, predicted), strict=True))
        ratios[name] = {loss: ratio(pair) for loss, pair in pairs[name].items()}
        ratios[name] |= turnovers(log_returns, predicted)
        touches.append(touch_rates(log_returns, predicted))
    intervals = [
        (loss, *map(with_interval, of_sets({name: pairs[name][loss] for name in pairs}, bars)))
        for loss, bars in _LOSSES.items()
    ]
    print_table("Over ATR's, with 95% intervals", ["Score", *SETS], intervals)
    table = pd.DataFrame(ratios).T
    for name, members in SETS.items():
        table.loc[name] = table.loc[members].mean()
    print_table("Stops and sizes, over ATR's", ["Series", *table], table.itertuples())
    rates = pd.DataFrame(100 * np.mean(touches, axis=0), _HORIZONS)
    print_table("Touched, %: mean of all series", ["Bars", *_TOUCHED], rates.itertuples())
    if not tuning:
        rows = [(name, *by_hour_of_entry(name)) for name in _HELD_FOR_A_DAY]
        columns = ["Series", "All hours", "Lowest hour", "Highest hour"]
        print_table("low_q05 held for 24 bars: touched, %", columns, rows)


def losses(log_returns: LogReturns, predicted: Rows) -> Iterator[Pair]:
    """Ours and ATR's, for each of _LOSSES. Row i of `predicted` is issued at bar i's close."""
    first, atr = first_scored(len(log_returns)) - 1, peers.atr(log_returns.prices)
    for column, bars in enumerate(_HORIZONS):
        found = outcomes(log_returns, bars)[:-bars]
        by_atr = peers.atr_stops(atr, scoring.extremes_of(found), bars, scoring.LEVELS)
        ours, theirs = (
            scoring.stop_losses(stops[first : len(found)], found[first:])
            for stops in (scoring.stops_of(predicted[:, column]), by_atr)
        )
        yield paired(log_returns.time[first : len(found)], ours, theirs)
    squares = outcomes(log_returns, _HORIZONS[-1])["squares"][: -_HORIZONS[-1]]
    held = scoring.banded(predicted["volatility"][:, -1])
    ours, theirs = (_qlike(squares, forecast, first) for forecast in (held, atr))
    yield paired(log_returns.time[first : len(squares)], ours, theirs)


def turnovers(log_returns: LogReturns, predicted: Rows) -> dict[str, float]:
    first, atr = first_scored(len(log_returns)) - 1, peers.atr(log_returns.prices)
    ours = _turnover(scoring.banded(predicted["volatility"][:, -1])[first:])
    return {
        "Turnover": ours / _turnover(atr[first:]),
        "Turnover, ATR banded too": ours / _turnover(scoring.banded(atr)[first:]),
    }


def touch_rates(log_returns: LogReturns, predicted: Rows) -> Float64s:
    """[horizons, 4] The share of the scored bars at which each of _TOUCHED was reached."""
    first, columns = first_scored(len(log_returns)) - 1, list(_TOUCHED.values())
    touched = (_touched(log_returns, predicted[:, h], bars) for h, bars in enumerate(_HORIZONS))
    return np.array([each[first:, columns].mean(axis=0) for each in touched])


def by_hour_of_entry(name: str) -> tuple[float, float, float]:
    """Over the whole file: the touch rate in percent, and that of the lowest and highest hour."""
    dataset = real(name, tuning=False, last_bars=None)
    config = replace(dataset.series.config, horizons=(*_HORIZONS, 24))
    dataset = replace(dataset, series=replace(dataset.series, config=config))
    log_returns = dataset.log_returns()
    touched = _touched(log_returns, horizon_forecasts(dataset)[:, -1], 24)
    hours = log_returns.local_time[: len(touched)] // 3_600 % 24
    stops = pd.Series(100.0 * touched[:, _TOUCHED["low_q05"]], hours).iloc[FIRST_TRAINING:]
    by_hour = stops.groupby(level=0).mean()
    return stops.mean(), by_hour.min(), by_hour.max()


def _touched(log_returns: LogReturns, predicted: Rows, bars: int) -> Rows:
    found = outcomes(log_returns, bars)[:-bars]
    return np.asarray(scoring.touched(scoring.stops_of(predicted)[: len(found)], found))


def _qlike(squares: Float64s, forecast: Float64s, first: int) -> Float64s:
    """The forecast is first scaled to be right on average before the scored bars."""
    ratios = squares / forecast[: len(squares)] ** 2
    scored = ratios[first:] / ratios[FIRST_TRAINING : first - _HORIZONS[-1]].mean()
    return scoring.qlike(scored)


def _turnover(forecast: Float64s) -> float:
    return float(np.abs(np.diff(1 / forecast)).mean() / (1 / forecast).mean())
