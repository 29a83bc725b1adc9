"""A seeded sample of each class of the corpus, and the work on it, with one process a core."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.forecasts import argument_parser
from benchmarks.forecasts.histories import LAST_BARS, dataset_of
from nextbar.bars import Bars
from nextbar.markets import Market
from nextbar.research.dataset import Dataset
from nextbar.system.pool import CORES
from nextbar.timeframes import Timeframe
from nextbar_models import FIRST_TRAINING
from pretraining.corpus import bars_of, entries

T = TypeVar("T")


class MarketClass(NamedTuple):
    """Series of one kind, the year from which they are scored, and how many are sampled."""

    set: str
    query: str
    year: int
    size: int


CLASSES = {
    "Stocks, daily": MarketClass("Daily", "series.str.startswith('sp500:')", 2018, 50),
    "FX, indices and commodities, daily": MarketClass(
        "Daily", "`class` in ('fx', 'index', 'commodity') and timeframe == '1d'", 2018, 17
    ),
    "Crypto, daily": MarketClass("Daily", "`class` == 'crypto' and timeframe == '1d'", 2022, 30),
    "Crypto, hourly": MarketClass(
        "Intraday", "`class` == 'crypto' and timeframe == '1h'", 2025, 30
    ),
    "Funds, hourly": MarketClass("Intraday", "`class` == 'etf' and timeframe == '1h'", 2025, 6),
    "All of 5 minutes": MarketClass("Intraday", "timeframe == '5m'", 2025, 10),
}
FEWEST_SCORED = 400


class Member(NamedTuple):
    """One sampled series. `first` is the row of its first scored forecast."""

    name: str
    market_class: str
    bars: Bars
    first: int

    def dataset(self, rows: slice = slice(None)) -> Dataset:
        zone, timeframe = entries().loc[self.name, ["timezone", "timeframe"]]
        return dataset_of(self.bars[rows], Timeframe(timeframe), Market(zone))


def sample(tuning: bool, most: int | None = None, last_bars: int | None = None) -> list[Member]:
    """At `most` so many of each class, which are among those of every larger sample.

    For `tuning`, the bars that are otherwise scored are cut off, and the earlier ones are scored.
    """
    return [
        member
        for name, kind in CLASSES.items()
        for member in islice(_members(name, tuning, last_bars), min(most or kind.size, kind.size))
    ]


def _members(market_class: str, tuning: bool, last_bars: int | None) -> Iterator[Member]:
    kind = CLASSES[market_class]
    start = pd.Timestamp(kind.year, 1, 1).timestamp()
    names = sorted(entries().query(kind.query).index)
    for name in np.random.default_rng(0).permutation(names).tolist():
        bars = bars_of(name)
        bars = bars[bars.time < start][-LAST_BARS:] if tuning else bars
        bars = bars[-last_bars:] if last_bars else bars
        first = max(FIRST_TRAINING - 1, 0 if tuning else int(bars.time.searchsorted(start)))
        if len(bars) - first >= FEWEST_SCORED:
            yield Member(name, market_class, bars, first)


def measured(measure: Callable[[Member], T], members: Sequence[Member]) -> list[T]:
    """The results in the members' order. The longest series are started first."""
    with ProcessPoolExecutor(CORES, initializer=threadpool_limits, initargs=(1,)) as pool:
        order = sorted(range(len(members)), key=lambda n: -len(members[n].bars))
        futures = {n: pool.submit(measure, members[n]) for n in order}
        return [futures[n].result() for n in range(len(members))]


def by_class(figures: Sequence[pd.Series], members: Sequence[Member]) -> pd.DataFrame:
    """A row for each class, with its series' means, and for each set, with its classes' means."""
    table = pd.DataFrame(figures, [member.market_class for member in members])
    classes = table.groupby(level=0, sort=False).mean(skipna=False)
    sets = classes.groupby(lambda name: CLASSES[name].set, sort=False).mean(skipna=False)
    return pd.concat([classes, sets])


def sample_parser() -> argparse.ArgumentParser:
    parser = argument_parser()
    parser.add_argument(
        "--series", type=int, help="take at most so many of each class, and leave the docs alone"
    )
    return parser
