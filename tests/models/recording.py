"""Enters forecasts in a record, as the service would for bars that all come on time."""

import numpy as np

from nextbar_models import Record
from tests.models.markets import HOUR


def recorded(log_returns, forecasts, horizon=1, record=None, **changes):
    """Every horizon of the record gets the same forecasts, deadlines and flags."""
    record, time = record or Record(sorted({1, horizon})), log_returns.time
    flags = dict.fromkeys(["follows", "issued", "live"], np.ones(len(time), bool))
    arrays = {"forecasts": forecasts, "deadlines": time + horizon * HOUR + 1, **flags} | changes
    follows = arrays.pop("follows")
    tables = {name: np.stack([a] * len(record.horizons), axis=1) for name, a in arrays.items()}
    record.add(log_returns, opens=time, follows=follows, cost=0.001, **tables)
    return record
