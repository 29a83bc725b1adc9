"""Generated bars, and ways to write them down."""

import numpy as np
import pandas as pd

HEADER = "time,open,high,low,close,volume"
DAYS = pd.bdate_range("2024-01-02", periods=60)
HOURS = pd.date_range("2024-01-12 09:00", periods=60, freq="h")


def values(count):
    """Prices around 1,500 to two decimals, and volumes in round tens."""
    random = np.random.default_rng(7)
    close = 1500 + random.normal(0, 6, count).cumsum()
    opening = np.r_[1500, close[:-1]] + random.normal(0, 0.5, count)
    high = np.maximum(opening, close) + random.uniform(0.1, 3, count)
    low = np.minimum(opening, close) - random.uniform(0.1, 3, count)
    volume = random.integers(200, 90_000, count) * 10
    return np.column_stack([opening, high, low, close, volume]).round(2)


def written(header, row, times=HOURS):
    """A line for each time, from a template over t, o, h, l, c, v, s (epoch), k and n (counter)."""
    lines = [header] if header else []
    for n, (t, (o, h, low, c, v)) in enumerate(zip(times, values(len(times)), strict=True)):
        cells = {"t": t, "s": int(t.timestamp()), "n": n, "v": int(v), "k": v / 1000}
        lines.append(row.format(o=o, h=h, l=low, c=c, **cells))
    return "\n".join(lines) + "\n"


def plain(times=HOURS, stamp="{t}"):
    return written(HEADER, stamp + ",{o},{h},{l},{c},{v}", times)


def with_line(text, number, line):
    lines = text.splitlines()
    lines[number - 1] = line
    return "\n".join(lines) + "\n"


def epochs(times):
    return [int(time.timestamp()) for time in times]


def assert_bars(found, times=HOURS):
    assert found.bars.time.tolist() == epochs(times)
    np.testing.assert_array_equal(found.bars.values, values(len(times)))
