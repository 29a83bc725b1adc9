"""Stops and position sizes against three forms of ATR, and how often the stops are touched."""

from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.forecasts import peers
from benchmarks.forecasts.comparisons import SETS, Pairs, of_sets, paired, ratio, with_interval
from benchmarks.forecasts.histories import DAILY, INTRADAY, first_scored, horizon_forecasts, real
from benchmarks.forecasts.losses import (
    HORIZONS,
    STOP_ERRORS,
    TOUCHED,
    VOLATILITY_LOSS,
    losses_of,
    touch_rates,
    touch_rows,
    touched,
)
from benchmarks.tables import accuracy_doc, print_table
from nextbar.research import scoring
from nextbar.research.peers import atr
from nextbar_models import FIRST_TRAINING, LogReturns, outcomes
from nextbar_models.compiled import Float64s, Rows

_LOSSES = STOP_ERRORS | {VOLATILITY_LOSS: HORIZONS[-1]}
_HELD_FOR_A_DAY = ("ETHUSDT_1h", "EURUSD_1h")


def report(tuning: bool) -> None:
    doc, pairs, figures, touches = accuracy_doc(tuning), {}, {}, {}
    for name in INTRADAY | DAILY:
        dataset = real(name, tuning)
        log_returns, predicted = dataset.log_returns(), horizon_forecasts(dataset)
        pairs[name] = _pairs(log_returns, predicted)
        figures[name] = {score: ratio(pairs[name][score, "ATR"]) for score in _LOSSES}
        figures[name] |= _turnovers(log_returns, predicted)
        touches[name] = touch_rates(log_returns, predicted, _first(log_returns))
    rows = [
        (score, peer, *map(with_interval, of_sets({n: pairs[n][score, peer] for n in pairs}, bars)))
        for score, bars in _LOSSES.items()
        for peer in peers.RANGE_PEERS
    ]
    print_table("Stops and sizes over each peer's", ["Score", "Peer", *SETS], rows, doc)
    table, rates = pd.DataFrame(figures).T, pd.DataFrame(touches).T
    for name, members in SETS.items():
        table.loc[name], rates.loc[name] = table.loc[members].mean(), rates.loc[members].mean()
    print_table("Stops and sizes of each series", ["Series", *table], table.itertuples(), doc)
    print_table("Touched, %", ["Set", "Bars", *TOUCHED], touch_rows(rates.loc[list(SETS)]), doc)
    if not tuning:
        hours = [(name, *_by_hour_of_entry(name)) for name in _HELD_FOR_A_DAY]
        columns = ["Series", "All hours", "Lowest hour", "Highest hour"]
        print_table("low_q05 held for 24 bars: touched, %", columns, hours, doc)


def losses(log_returns: LogReturns, predicted: Rows) -> pd.DataFrame:
    """The scored rows' losses. Row i of `predicted` is issued at bar i's close."""
    table = losses_of(log_returns, predicted)[list(STOP_ERRORS)]
    table[VOLATILITY_LOSS] = _qlike(log_returns, scoring.banded(predicted["volatility"][:, -1]))
    return table.iloc[_first(log_returns) :]


def _peer_losses(log_returns: LogReturns, peer: str) -> pd.DataFrame:
    first, table = _first(log_returns), {}
    scales = {bars: peers.RANGE_PEERS[peer](log_returns, bars) for bars in HORIZONS}
    for score, bars in STOP_ERRORS.items():
        found = outcomes(log_returns, bars)[:-1]
        extremes = scoring.extremes_of(found)
        stops = peers.multiplied(scales[bars], extremes, bars, scoring.LEVELS, first)
        table[score] = scoring.stop_losses(stops, found)
    table[VOLATILITY_LOSS] = _qlike(log_returns, scales[HORIZONS[-1]][:-1])
    return pd.DataFrame(table).iloc[first:]


def _pairs(log_returns: LogReturns, predicted: Rows) -> Pairs:
    ours = losses(log_returns, predicted)
    return {
        (score, peer): paired(log_returns.time[ours.index], ours[score].values, theirs.values)
        for peer in peers.RANGE_PEERS
        for score, theirs in _peer_losses(log_returns, peer).items()
    }


def _turnovers(log_returns: LogReturns, predicted: Rows) -> dict[str, float]:
    first, ranges = _first(log_returns), atr(log_returns)
    ours = _turnover(scoring.banded(predicted["volatility"][:, -1])[first:])
    return {
        "Turnover": ours / _turnover(ranges[first:]),
        "Turnover, ATR banded too": ours / _turnover(scoring.banded(ranges)[first:]),
    }


def _by_hour_of_entry(name: str) -> tuple[float, float, float]:
    """Over the whole file: the touch rate in percent, and that of the lowest and highest hour."""
    dataset = real(name, tuning=False, last_bars=None)
    config = replace(dataset.series.config, horizons=(*HORIZONS, 24))
    dataset = replace(dataset, series=replace(dataset.series, config=config))
    log_returns = dataset.log_returns()
    stops = touched(log_returns, horizon_forecasts(dataset)[:, -1], 24)["low_q05"]
    stops = stops.iloc[FIRST_TRAINING:]
    by_hour = stops.groupby(log_returns.local_time[stops.index] // 3_600 % 24).mean()
    return stops.mean(), by_hour.min(), by_hour.max()


def _first(log_returns: LogReturns) -> int:
    """The row that forecasts the first scored bar."""
    return first_scored(len(log_returns)) - 1


def _qlike(log_returns: LogReturns, forecast: Float64s) -> Float64s:
    """The forecast is first scaled to be right on average before the scored bars."""
    ratios = outcomes(log_returns, HORIZONS[-1])["squares"][:-1] / forecast**2
    earlier = ratios[FIRST_TRAINING : _first(log_returns) - HORIZONS[-1]]
    return scoring.qlike(ratios / earlier.mean())


def _turnover(forecast: Float64s) -> float:
    return float(np.abs(np.diff(1 / forecast)).mean() / (1 / forecast).mean())
