"""Datasets made from bars in memory."""

import numpy as np

from nextbar.bars import Bars, Feed
from nextbar.engine import PendingBars, Schedule, Series
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.research.dataset import Dataset
from nextbar.timeframes import Timeframe
from nextbar_models import ModelConfig


def dataset(bars, features=(), source="file", **config):
    feed = Feed(source, "X", Timeframe.H1)
    config = ModelConfig(3_600, features=len(features), **config)
    series = Series(feed, (), config, Schedule(), features=features)
    return Dataset(series, bars, PendingBars([BarUpdate(feed, Market(), bars)]))


def rescaled(bars, sizes):
    """Each bar's moves from the close before it, times its size."""
    logs = np.log(bars.values[:, :4])
    moves = (logs - np.append(logs[0, 0], logs[:-1, 3])[:, None]) * sizes[:, None]
    prices = 100 * np.exp(moves + (moves[:, 3].cumsum() - moves[:, 3])[:, None])
    return Bars(bars.time, np.column_stack([prices, bars.values[:, 4]]))


def flagged(bars, share, seed=0):
    """That share of the bars is three times as large. `flag` marks the bar before each."""
    random = np.random.default_rng(seed)
    large = random.random(len(bars)) < share
    features = {"flag": np.roll(large, -1) * 1.0, "noise": random.random(len(bars))}
    return Bars(bars.time, rescaled(bars, 1 + 2.0 * large).values, features)
