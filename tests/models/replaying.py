"""Replays a table of bars, as a user of the library would."""

import numpy as np

import nextbar

PRICES = ["open", "high", "low", "close"]
HORIZON = 20


def replayed(bars, horizon=HORIZON, **options):
    """The forecasts beside what then happened, by the number of their bar."""
    rows = nextbar.replay(bars, horizon=horizon, retrain_every=500, **options)
    rows.index = bars.index.get_indexer(rows["bar_time"])
    logs = np.log(bars[PRICES].reset_index(drop=True))
    rows["lowest"] = logs["low"].rolling(horizon).min().shift(-horizon) - logs["close"]
    rows["highest"] = logs["high"].rolling(horizon).max().shift(-horizon) - logs["close"]
    rows["squares"] = (logs["close"].diff() ** 2).rolling(horizon).sum().shift(-horizon)
    rows["long_stopped"] = rows["lowest"] <= rows["low_q05"]
    rows["short_stopped"] = rows["highest"] >= rows["high_q95"]
    return rows.dropna(subset="lowest")
