"""A simulated market, for the demo, the tests and the benchmarks. No real price is in it."""

import numpy as np

from nextbar.bars import Bars, Float64s
from nextbar.timeframes import DAY, Timeframe

_TICKS = 12  # the points of a bar's path that set its high and low
_MOOD_BARS = 60  # how long a spell of high or low volatility lasts


def simulated_bars(
    count: int,
    timeframe: Timeframe = Timeframe.H1,
    *,
    seed: int = 0,
    start: int = 1_577_836_800,
    volatility: float = 0.005,
    autocorrelation: float | Float64s = 0.0,
    clustering: float = 0.4,
    bounce: float = 0.0,
) -> Bars:
    """Bars around the clock from `start`, by default 2020.

    `volatility` is the usual size of a log return, and `autocorrelation` ties each return to the
    one before, by one number or by one for each bar. With `clustering`, the spread of log
    volatility, sizes also follow the time of day; with 0 all bars are alike. `bounce` is half the
    bid-ask spread: each open and close is a trade at the bid or at the ask.
    """
    random = np.random.default_rng(seed)
    time = start + timeframe.seconds * np.arange(count)
    mood = _autoregression(random.standard_normal(count), np.exp(-1 / _MOOD_BARS))
    season = 0.7 * np.sin(2 * np.pi * (time % DAY) / DAY)
    size = volatility * np.exp(clustering * (mood + season))
    paths = random.standard_normal((count, _TICKS)).cumsum(axis=1) * (size / _TICKS**0.5)[:, None]
    returns = _autoregression(paths[:, -1], autocorrelation)
    paths += (returns - paths[:, -1])[:, None] * np.linspace(1 / _TICKS, 1, _TICKS)

    opens = np.concatenate([[0.0], returns[:-1].cumsum()])
    trades = opens[:, None] + np.column_stack([np.zeros(count), paths])
    trades += bounce * random.choice([-1.0, 1.0], trades.shape)
    logs = np.column_stack([trades[:, 0], trades.max(axis=1), trades.min(axis=1), trades[:, -1]])
    volume = (1_000 * size / volatility * random.lognormal(0, 0.3, count)).round()
    return Bars(time, np.column_stack([100 * np.exp(logs), volume]))


def _autoregression(shocks: Float64s, kept: float | Float64s) -> Float64s:
    """Each value keeps a share of the one before. The spread stays that of the shocks."""
    shares = np.broadcast_to(kept, shocks.shape)
    values = (shocks * np.sqrt(1 - shares**2)).tolist()
    for n, share in enumerate(shares[1:].tolist(), 1):
        values[n] += share * values[n - 1]
    return np.array(values)
