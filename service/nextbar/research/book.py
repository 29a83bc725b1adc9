"""A basket's covariance matrix at each of its bar times, as the service would have given it."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from nextbar.bars import Float64s
from nextbar.engine.covariance import WINDOW_BARS, Returns
from nextbar.errors import NextbarError
from nextbar.research.dataset import Dataset
from nextbar.system.pool import CORES

# A series has ended once it has no bar for longer than both. Holidays are shorter.
SILENT_SECONDS, SILENT_BARS = 14 * 86_400, 3


def check_timeframes(datasets: Mapping[str, Dataset]) -> None:
    found = {one.series.feed.timeframe: symbol for symbol, one in datasets.items()}
    if len(found) > 1:
        examples = " and ".join(f"{symbol} is {timeframe}" for timeframe, symbol in found.items())
        raise NextbarError(f"a covariance needs series of one timeframe, but {examples}")


def matrices(datasets: Mapping[str, Dataset], rows: pd.DataFrame) -> Iterator[tuple[int, Float64s]]:
    """Each bar time of `rows`, in seconds, and its matrix in the order of `datasets`.

    `rows` are the basket's at one horizon. A series is NaN before its first row, and once it has
    ended.
    """
    bars = [one.bars for one in datasets.values()]
    times, volatilities = _latest_volatilities(datasets, rows)
    present = np.isfinite(volatilities)
    changes = np.flatnonzero((present[1:] != present[:-1]).any(axis=1)) + 1
    # The products are too small to share out, so each core takes whole matrices.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(CORES) as pool:
        for span in np.split(np.arange(len(times)), changes):
            members, stamps = np.flatnonzero(present[span[0]]), times[span].astype(int).tolist()
            count = len(span) + WINDOW_BARS
            returns = Returns([bars[n].between(None, stamps[-1], count) for n in members])
            latest = volatilities[np.ix_(span, members)]
            for time, found in zip(
                stamps, pool.map(returns.covariance, stamps, latest), strict=True
            ):
                matrix = np.full((len(bars), len(bars)), np.nan)
                matrix[np.ix_(members, members)] = found
                yield time, matrix


def covariance_frame(datasets: Mapping[str, Dataset], rows: pd.DataFrame) -> pd.DataFrame:
    """All the matrices, indexed by bar time and symbol."""
    times, symbols = pd.Index(rows["bar_time"].unique()).sort_values(), list(datasets)
    cell = np.dtype((float, (len(symbols), len(symbols))))
    values = np.fromiter((matrix for _, matrix in matrices(datasets, rows)), cell)
    index = pd.MultiIndex.from_product([times, symbols], names=["bar_time", "symbol"])
    return pd.DataFrame(values.reshape(-1, len(symbols)), index, symbols, copy=False)


def _latest_volatilities(
    datasets: Mapping[str, Dataset], rows: pd.DataFrame
) -> tuple[Float64s, Float64s]:
    """The bar times, and at each the volatility of every series' latest row."""
    table = rows.pivot(index="bar_time", columns="symbol", values="volatility")
    table = table.reindex(columns=list(datasets))
    times = table.index.to_numpy("datetime64[s]").astype(float)
    issued = np.fmax.accumulate(np.where(table.notna(), times[:, None], np.nan))
    seconds = np.array([one.series.feed.timeframe.seconds for one in datasets.values()])
    alive = times[:, None] - issued <= np.maximum(SILENT_SECONDS, SILENT_BARS * seconds)
    return times, np.where(alive, table.ffill(), np.nan)
