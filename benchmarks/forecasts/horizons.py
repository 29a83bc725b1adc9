"""Stops and position sizes against ATR, and how often the stops are touched."""

from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.forecasts import peers
from benchmarks.forecasts.histories import DAILY, INTRADAY, first_scored, horizon_forecasts, real
from benchmarks.tables import print_table
from nextbar_models import FIRST_FORECAST, HIGH_QUANTILES, LOW_QUANTILES
from nextbar_models.compiled import Float64s, Rows
from nextbar_models.series import CLOSE, HIGH, LOW

_HORIZONS = (1, 5, 20)
_LEVELS = np.array([*LOW_QUANTILES, *HIGH_QUANTILES])
_TOUCHED = {"low_q01": 0, "low_q05": 1, "high_q95": 8, "high_q99": 9}
_BAND = 0.05  # a size is left alone until it is this far off
_HELD_FOR_A_DAY = ("ETHUSDT_1h", "EURUSD_1h")


def report(tuning: bool) -> None:
    ratios, touches = {}, []
    for name in INTRADAY | DAILY:
        dataset = real(name, tuning)
        prices, predicted = dataset.log_returns().prices, horizon_forecasts(dataset)
        ratios[name] = against_atr(prices, predicted)
        touches.append(touch_rates(prices, predicted))
    table = pd.DataFrame(ratios).T
    for name, members in (("Intraday", INTRADAY), ("Daily", DAILY)):
        table.loc[name] = table.loc[list(members)].mean()
    print_table("Stops and sizes, over ATR's", ["Series", *table], table.itertuples())
    rates = pd.DataFrame(100 * np.mean(touches, axis=0), _HORIZONS)
    print_table("Touched, %: mean of all series", ["Bars", *_TOUCHED], rates.itertuples())
    if not tuning:
        rows = [(name, *by_hour_of_entry(name)) for name in _HELD_FOR_A_DAY]
        columns = ["Series", "All hours", "Lowest hour", "Highest hour"]
        print_table("low_q05 held for 24 bars: touched, %", columns, rows)


def extremes(prices: Float64s, bars: int) -> Float64s:
    """[n - bars, 10] The lowest low of the bars after each, five times, then the highest high."""
    closes = prices[:, CLOSE].cumsum()
    lows, highs = (
        np.lib.stride_tricks.sliding_window_view(closes[:-1] + prices[1:, side], bars)
        for side in (LOW, HIGH)
    )
    both = np.column_stack([lows.min(axis=1), highs.max(axis=1)]) - closes[:-bars, None]
    return np.repeat(both, len(LOW_QUANTILES), axis=1)


def against_atr(prices: Float64s, predicted: Rows) -> dict[str, float]:
    """`predicted` is [n - 1, horizons], and its row i is issued at bar i's close."""
    first, atr, figures = first_scored(len(prices)) - 1, peers.atr(prices), {}
    for column, bars in enumerate(_HORIZONS):
        actual = extremes(prices, bars)
        ours, theirs = (
            _pinball(actual[first:] - stops[first : len(actual)])
            for stops in (_stops(predicted[:, column]), peers.atr_stops(atr, actual, bars, _LEVELS))
        )
        figures[f"Stop loss, {bars}"] = ours / theirs
    squares = np.convolve(prices[1:, CLOSE] ** 2, np.ones(_HORIZONS[-1]), "valid")
    held = _banded(predicted["volatility"][:, -1])
    return figures | {
        "Volatility loss": _qlike(squares, held, first) / _qlike(squares, atr, first),
        "Turnover": _turnover(held[first:]) / _turnover(atr[first:]),
        "Turnover, ATR banded too": _turnover(held[first:]) / _turnover(_banded(atr)[first:]),
    }


def touch_rates(prices: Float64s, predicted: Rows) -> Float64s:
    """[horizons, 4] The share of the scored bars at which each of _TOUCHED was reached."""
    first, columns = first_scored(len(prices)) - 1, list(_TOUCHED.values())
    touched = (_touched(prices, predicted[:, h], bars) for h, bars in enumerate(_HORIZONS))
    return np.array([each[first:, columns].mean(axis=0) for each in touched])


def by_hour_of_entry(name: str) -> tuple[float, float, float]:
    """Over the whole file: the touch rate in percent, and that of the lowest and highest hour."""
    dataset = real(name, tuning=False, last_bars=None)
    config = replace(dataset.series.config, horizons=(*_HORIZONS, 24))
    dataset = replace(dataset, series=replace(dataset.series, config=config))
    log_returns = dataset.log_returns()
    touched = _touched(log_returns.prices, horizon_forecasts(dataset)[:, -1], 24)
    hours = log_returns.local_time[: len(touched)] // 3_600 % 24
    stops = pd.Series(100.0 * touched[:, _TOUCHED["low_q05"]], hours).iloc[FIRST_FORECAST:]
    by_hour = stops.groupby(level=0).mean()
    return stops.mean(), by_hour.min(), by_hour.max()


def _stops(predicted: Rows) -> Float64s:
    return np.hstack([predicted["low_quantiles"], predicted["high_quantiles"]])


def _touched(prices: Float64s, predicted: Rows, bars: int) -> Rows:
    actual = extremes(prices, bars)
    outwards = np.repeat([-1, 1], len(LOW_QUANTILES))
    return np.asarray(outwards * (actual - _stops(predicted)[: len(actual)]) >= 0)


def _pinball(misses: Float64s) -> float:
    return float(np.maximum(_LEVELS * misses, (_LEVELS - 1) * misses).mean())


def _banded(forecast: Float64s) -> Float64s:
    held = forecast.copy()
    for row in range(1, len(held)):
        if abs(held[row] - held[row - 1]) <= _BAND * held[row - 1]:
            held[row] = held[row - 1]
    return held


def _qlike(squares: Float64s, forecast: Float64s, first: int) -> float:
    """The forecast is first scaled to be right on average before the scored bars."""
    ratios = squares / forecast[: len(squares)] ** 2
    scored = ratios[first:] / ratios[FIRST_FORECAST : first - _HORIZONS[-1]].mean()
    scored = scored[scored > 0]
    return float(np.mean(scored - np.log(scored) - 1))


def _turnover(forecast: Float64s) -> float:
    return float(np.abs(np.diff(1 / forecast)).mean() / (1 / forecast).mean())
