"""The corpus of real bars in ../shared/data/corpus, on which the base models are trained."""

from functools import cache
from pathlib import Path

import pandas as pd

from nextbar.bars import COLUMNS, Bars

FOLDER = Path(__file__).absolute().parents[2] / "shared" / "data" / "corpus"


@cache
def entries() -> pd.DataFrame:
    """Each series' file, class, timeframe, zone and origin, by its name."""
    return pd.read_csv(FOLDER / "INDEX.csv", index_col="series")


def bars_of(name: str) -> Bars:
    return _bars_in(str(entries().loc[name, "file"]))[name]


@cache
def _bars_in(file: str) -> dict[str, Bars]:
    table = pd.read_parquet(FOLDER / file)
    return {
        str(name): Bars(
            pd.DatetimeIndex(rows["time"]).as_unit("s").astype("int64").to_numpy(),
            rows[list(COLUMNS)].to_numpy(float).copy(order="C"),
        )
        for name, rows in table.groupby("series", observed=True)
    }
