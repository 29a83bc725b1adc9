"""The corpus of real bars in ../shared/data."""

from functools import cache

import pandas as pd

from benchmarks.forecasts.histories import BARS
from nextbar.bars import COLUMNS, Bars

_CORPUS = BARS.with_name("corpus")


@cache
def entries() -> pd.DataFrame:
    return pd.read_csv(_CORPUS / "INDEX.csv", index_col="series")


def bars_of(name: str) -> Bars:
    rows = _file(entries().loc[name, "file"]).loc[name]
    time = rows["time"].dt.as_unit("s").astype("int64").to_numpy()
    return Bars(time, rows[list(COLUMNS)].to_numpy(float).copy())


@cache
def _file(name: str) -> pd.DataFrame:
    return pd.read_parquet(_CORPUS / name).set_index("series")
