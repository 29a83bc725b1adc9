"""Simulated markets with known properties, and a walk forward through them."""

from itertools import pairwise

import numpy as np
from scipy.signal import lfilter

from nextbar_models import FIRST_TRAINING, QUANTILES, Forecaster, LogReturns, ModelConfig, train

HOUR, DAY = 3_600, 86_400
MONDAY = 1_704_067_200  # 2024-01-01
HOURLY = ModelConfig(HOUR, cost=0.0002)
TRADES = 16


def market(bars, seed=0, *, autocorrelation=0.0, clustering=0.0, bounce=0.0):
    """Hourly bars of about 1%. `autocorrelation` may hold a value for each bar."""
    random = np.random.default_rng(seed)
    level = lfilter([clustering * (1 - 0.98**2) ** 0.5], [1, -0.98], random.normal(size=bars))
    steps = random.normal(size=(bars, TRADES)) * 0.01 / TRADES**0.5 * np.exp(level)[:, None]
    drift, shocks = np.zeros(bars), steps.sum(axis=1)
    for i, memory in enumerate(np.broadcast_to(autocorrelation, bars)[1:]):
        drift[i + 1] = memory * (drift[i] + shocks[i])
    paths = np.column_stack([np.zeros(bars), steps + drift[:, None] / TRADES]).cumsum(axis=1)
    sides = bounce * random.choice([-1, 1], paths.shape)
    paths += sides - np.roll(sides[:, -1:], 1)
    prices = np.column_stack([paths[:, 0], paths.max(axis=1), paths.min(axis=1), paths[:, -1]])
    time = MONDAY + HOUR * np.arange(bars)
    volume = np.exp(level + random.normal(7, 0.3, bars))
    return LogReturns(time, time, prices, volume, np.empty((bars, 0)))


def walk(log_returns, config=HOURLY, *, trainings=(FIRST_TRAINING, 1_000, 2_000, 4_000), members=2):
    """Forecasts for every bar, with a new nightly model at each of `trainings`."""
    forecaster, ensemble, parts = Forecaster(config), None, []
    for start, end in pairwise(
        [0, *(bar for bar in trainings if bar < len(log_returns)), len(log_returns)]
    ):
        if start:
            ensemble = train(config, log_returns[:start], members).ensemble
        parts.append(forecaster.advance(log_returns[start:end], ensemble)[:, 0])
    return np.concatenate(parts)


def pinball(quantiles, outcomes, axis=None):
    miss, levels = outcomes[:, None] - quantiles, np.array(QUANTILES)
    return np.maximum(levels * miss, (levels - 1) * miss).mean(axis)
