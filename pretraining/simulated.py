"""Simulated markets, which teach what the corpus seldom shows, and every timeframe to every model.

Each has clustered volatility, leverage, jumps and sessions in random measure, and may have one
oddity: a peg that breaks or settles, a coarse tick, stale prices, a steady drift, or splits.
"""

from collections.abc import Callable

import numpy as np
from scipy.signal import lfilter

from nextbar.bars import Bars, Float64s, Times
from nextbar.timeframes import DAY, HOUR, WEEK, Timeframe

BARS = 1_500
_TICKS = 24  # the points of a bar's path that set its high and low
_FIRST_MONDAY = 4 * DAY
_TIMEFRAMES = ("1m", "5m", "15m", "1h", "1h", "4h", "1d", "1d", "1d", "1d", "1wk")

Random = np.random.Generator


def market(seed: int) -> tuple[Timeframe, Bars]:
    random = np.random.default_rng(seed)
    timeframe = Timeframe(random.choice(_TIMEFRAMES))
    time = _times(timeframe.seconds, random)
    oddity = _ODDITIES[seed % len(_ODDITIES)]
    yearly = _log_uniform(0.05, 1.2, random) / (10 if oddity in (_breaks, _drifts) else 1)
    sizes, steps = _steps(time, timeframe.seconds, random)
    steps *= yearly * np.sqrt((time[-1] - time[0]) / len(time) / (365 * DAY))
    paths = oddity(steps, random)
    if random.random() < 0.06:  # closes alone
        paths = paths[:, -1:]
    volume = sizes * random.lognormal(0, 0.3, BARS) * (random.random() < 0.7)
    logs = np.column_stack([paths[:, 0], paths.max(axis=1), paths.min(axis=1), paths[:, -1]])
    return timeframe, Bars(time, np.column_stack([np.exp(logs), volume]))


def _times(step: int, random: Random) -> Times:
    """Around the clock, on weekdays, or in a session of seven hours."""
    time = _FIRST_MONDAY + step * np.arange(20 * BARS)
    hours = random.integers(3)
    if hours:
        time = time[(time - _FIRST_MONDAY) % WEEK < 5 * DAY]
    if hours == 2 and step <= HOUR:
        time = time[time % DAY < 7 * HOUR]
    return time[:BARS]


def _steps(time: Times, step: int, random: Random) -> tuple[Float64s, Float64s]:
    """Each bar's volatility, and its moves [bars, ticks]. The first is its gap."""
    steps = random.standard_normal((BARS, _TICKS + 1)) / np.sqrt(_TICKS)
    paused = np.diff(time, prepend=time[0]) > step
    gaps = random.uniform(0, 1) * (random.random() < 0.6)
    steps[:, 0] *= np.sqrt(_TICKS) * gaps * (0.6 if step >= DAY else 3 * paused)
    steps[:, 0] *= random.exponential(1, BARS) ** 0.5
    wildness = min(1.0, random.uniform(-0.1, 1.3)) if random.random() < 0.9 else 0.0
    falls = -np.roll(steps.sum(axis=1), 1) / steps.sum(axis=1).std()
    leverage = random.uniform(-0.7, 0.7)
    logs = 0.3 * random.standard_normal(BARS)
    for span, spread in ((4, 0.17), (30, 0.25), (300, 0.25)):
        shocks = leverage * falls + np.sqrt(1 - leverage**2) * random.standard_normal(BARS)
        kept = 1 - 1 / (span * _log_uniform(0.6, 1.6, random))
        logs += lfilter([spread * np.sqrt(1 - kept**2)], [1, -kept], shocks)
    season = random.uniform(0, 0.5) * np.cos(2 * np.pi * (time % DAY / DAY + random.random()))
    sizes = np.exp(wildness * logs + season)
    jumps = (random.random(steps.shape) < 0.0006 * wildness) * random.laplace(0, 2, steps.shape)
    return sizes, (steps + jumps) * sizes[:, None]


def _plain(steps: Float64s, random: Random) -> Float64s:
    """The log prices within each bar."""
    return steps.cumsum().reshape(steps.shape)


def _breaks(steps: Float64s, random: Random) -> Float64s:
    """Quiet spells, each ended by a large move, after which the market stays wild for long."""
    start = int(random.integers(100, 400))
    while start < BARS:
        stop, factor = start + int(random.integers(60, 250)), _log_uniform(8, 40, random)
        steps[start:stop] *= factor
        size = random.choice([-1, 1]) * random.uniform(0, 14) * steps[start].std() * _TICKS**0.5
        steps[start, 1:] += size / _TICKS
        start = stop + int(random.integers(300, 600))
    return _plain(steps, random)


def _settles(steps: Float64s, random: Random) -> Float64s:
    """Prices return to a peg, and may scatter far less from some bar on."""
    steps[random.integers(200, 2 * BARS // 3) :] /= _log_uniform(1, 40, random)
    kept = np.exp(-_log_uniform(0.003, 3, random))
    return np.reshape(lfilter([0.2], [1, -kept], steps.ravel()), steps.shape)


def _coarse_tick(steps: Float64s, random: Random) -> Float64s:
    tick = steps.sum(axis=1).std() * _log_uniform(1, 25, random)
    return np.asarray(tick * np.round(_plain(steps, random) / tick + random.random()))


def _stale(steps: Float64s, random: Random) -> Float64s:
    """Few of the ticks are trades, or few of the closes, and the price stands between them."""
    paths, share = _plain(steps, random), random.uniform(0.08, 0.9)
    if random.random() < 0.5:
        paths = paths[:, -1:]
    traded = random.random(paths.size) < 1 - (1 - share) ** (1 / paths.shape[1])
    latest = np.maximum.accumulate(traded * np.arange(paths.size))
    return np.reshape(paths.ravel()[latest], paths.shape)


def _drifts(steps: Float64s, random: Random) -> Float64s:
    drift = random.choice([-1, 1]) * _log_uniform(0.4, 5, random) * steps.sum(axis=1).std()
    steps[max(0, int(random.integers(-300, BARS // 2))) :, 1:] += drift / _TICKS
    return _plain(steps, random)


def _splits(steps: Float64s, random: Random) -> Float64s:
    rows = random.random(BARS) < 0.01
    steps[rows, 0] += (
        random.choice([-1, 1]) * _log_uniform(30, 300, random) * steps.sum(axis=1).std()
    )
    return _plain(steps, random)


def _log_uniform(low: float, high: float, random: Random) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


_ODDITIES: tuple[Callable[[Float64s, Random], Float64s], ...] = (
    *[_plain] * 6,
    *(_breaks, _breaks, _settles, _coarse_tick, _stale, _drifts, _splits),
)
