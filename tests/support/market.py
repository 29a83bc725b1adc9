"""Generated bars in the forms that tests hand to nextbar."""

import pandas as pd

from nextbar.bars import COLUMNS
from nextbar.clock import iso


def as_json(bars):
    rows = zip(bars.time.tolist(), bars.values.tolist(), strict=True)
    return [{"time": iso(time), **dict(zip(COLUMNS, row, strict=True))} for time, row in rows]


def as_csv(bars, path, *, offset="Z"):
    lines = [",".join(map(str, row.values())).replace("Z,", f"{offset},") for row in as_json(bars)]
    path.write_text("\n".join(["time," + ",".join(COLUMNS), *lines, ""]))
    return path


def as_frame(bars):
    return pd.DataFrame(bars.values, pd.to_datetime(bars.time, unit="s", utc=True), COLUMNS)
