"""Generated bars in the forms that tests hand to nextbar."""

import numpy as np
import pandas as pd

from nextbar.bars import COLUMNS, Bars
from nextbar.clock import iso
from nextbar.sources.simulated import simulated_bars


def as_json(bars):
    rows = zip(bars.time.tolist(), bars.values.tolist(), strict=True)
    listed = [{"time": iso(time), **dict(zip(COLUMNS, row, strict=True))} for time, row in rows]
    for name, column in bars.features.items():
        for bar, value in zip(listed, column.tolist(), strict=True):
            bar[name] = None if pd.isna(value) else value
    return listed


def as_csv(bars, path, *, offset="Z"):
    lines = [",".join(map(str, row.values())).replace("Z,", f"{offset},") for row in as_json(bars)]
    path.write_text("\n".join(["time," + ",".join(COLUMNS), *lines, ""]))
    return path


def as_frame(bars):
    return pd.DataFrame(bars.values, pd.to_datetime(bars.time, unit="s", utc=True), COLUMNS)


def led_by(leader, lag):
    """Bars that repeat 60% of the leader's move `lag` bars later."""
    own = simulated_bars(len(leader), seed=1, clustering=0)
    levels = np.concatenate([np.full(lag, leader.close[0]), leader.close])[: len(leader)] ** 0.6
    closes, opens = own.close * levels, own.values[:, 0] * np.append(levels[0], levels[:-1])
    highs, lows = np.maximum(opens, closes) * 1.001, np.minimum(opens, closes) / 1.001
    return Bars(own.time, np.column_stack([opens, highs, lows, closes, own.values[:, 4]]))
