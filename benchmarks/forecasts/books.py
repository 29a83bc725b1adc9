"""The volatility of random books against the standard covariance models, and the library's time."""

import time
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import nextbar
from benchmarks.forecasts import argument_parser
from benchmarks.forecasts.book_peers import HORIZON, PEERS, Indices
from benchmarks.forecasts.histories import RETRAIN_EVERY, horizon_forecasts
from benchmarks.forecasts.samples import CLASSES, Member, measured
from benchmarks.tables import Measurement, accuracy_doc, print_measurements, print_table
from nextbar.bars import COLUMNS, Bars, Float64s
from nextbar.engine.covariance import covariance
from nextbar.research.scoring import qlike
from nextbar.sources.simulated import simulated_bars
from pretraining.corpus import bars_of, entries

SERIES, POSITIONS, BOOKS = 24, 12, 100
SHARED_BARS = {"Daily": 2_500, "Intraday": 7_500}
FIRST_SCORED, EVERY = 300, 10
MIXED = "Stocks, FX and crypto, daily"


class Universe(NamedTuple):
    """Series that books are drawn from, their returns at shared times, and the rows scored."""

    members: list[Member]
    time: pd.Index
    returns: Float64s
    rows: Indices


def universe(name: str, tuning: bool) -> Universe:
    """For `tuning`, the bars that are otherwise scored are cut off, and earlier ones are scored."""
    queries = [kind.query for kind in CLASSES.values()][:3]
    queries = queries if name == MIXED else [CLASSES[name].query]
    kind = CLASSES["Crypto, daily" if name == MIXED else name]
    start, count = pd.Timestamp(kind.year, 1, 1).timestamp(), SHARED_BARS[kind.set]
    end, each = start if tuning else np.inf, SERIES // len(queries)
    chosen = [one for query in queries for one in _alive(query, end, count)[:each]]
    times = reduce(np.intersect1d, [bars.time for _, bars in chosen])[-count:]
    members = [Member(key, name, bars.between(times[0], times[-1]), 0) for key, bars in chosen]
    closes = [one.bars.close[one.bars.time.searchsorted(times)] for one in members]
    returns = np.diff(np.log(closes)).T
    first = max(FIRST_SCORED, 0 if tuning else int(times.searchsorted(start)))
    rows = np.arange(first, len(returns) - HORIZON, EVERY)
    return Universe(members, pd.Index(times[1:]), returns, rows)


def _alive(query: str, end: float, count: int) -> list[tuple[str, Bars]]:
    """In a seeded order, the series that were there throughout the class's last `count` bars."""
    names = np.random.default_rng(0).permutation(sorted(entries().query(query).index)).tolist()
    found = [(name, bars[bars.time < end]) for name in names for bars in [bars_of(name)]]
    found = [(name, bars) for name, bars in found if len(bars) > 2 * FIRST_SCORED]
    last = np.quantile([bars.time[-1] for _, bars in found], 0.25, method="lower")
    found = [(name, bars.between(None, last)) for name, bars in found if bars.time[-1] >= last]
    found = [(name, bars) for name, bars in found if len(bars)]
    first = np.median([bars.time[-count:][0] for _, bars in found])
    return [(name, bars) for name, bars in found if bars.time[0] <= first]


def volatilities_of(member: Member) -> Float64s:
    """One for each bar but the last."""
    return np.asarray(horizon_forecasts(member.dataset())["volatility"][:, -1], float)


def our_matrices(market: Universe, volatilities: Sequence[Float64s]) -> Float64s:
    matrices = []
    for now in market.time[market.rows]:
        known = [one.bars.between(None, now) for one in market.members]
        latest = [column[len(bars) - 1] for column, bars in zip(volatilities, known, strict=True)]
        matrices.append(covariance(known, np.array(latest)))
    return np.array(matrices)


def figures(market: Universe, matrices: Mapping[str, Float64s]) -> list[float]:
    """Our loss over each peer's, and realised over forecast volatility, long only and hedged."""
    random, count = np.random.default_rng(0), len(market.members)
    held = random.permuted(np.tile(np.arange(count), (2 * BOOKS, 1)), axis=1) < min(
        POSITIONS, count - 1
    )
    books = held * random.uniform(0.5, 1.5, held.shape)
    books[BOOKS:] *= random.choice([-1, 1], (BOOKS, count))
    sizes = [books / market.returns[row - 249 : row + 1].std(axis=0) for row in market.rows]
    later = market.returns[market.rows[:, None] + np.arange(1, HORIZON + 1)]
    realised = (np.einsum("tbi,thi->tbh", sizes, later) ** 2).sum(axis=-1)
    ratios = {name: realised / (sizes @ one * sizes).sum(axis=-1) for name, one in matrices.items()}
    ours = ratios.pop("nextbar")
    return [
        *(np.nanmean(qlike(ours)) / np.nanmean(qlike(theirs)) for theirs in ratios.values()),
        *(np.sqrt(half.mean()) for half in np.hsplit(ours, 2)),
    ]


def report_books(tuning: bool) -> None:
    rows = []
    for name in (*CLASSES, MIXED):
        if tuning and name == "All of 5 minutes":
            continue  # its earlier series share no bars
        market = universe(name, tuning)
        matrices = {peer: model(market.returns, market.rows) for peer, model in PEERS.items()}
        matrices["nextbar"] = our_matrices(market, measured(volatilities_of, market.members))
        cells = (f"{figure:.2f}" for figure in figures(market, matrices))
        rows.append((name, len(market.members), len(market.rows), *cells))
    header = ("Class", "Series", "Dates", *PEERS, "Realised, long only", "Realised, long-short")
    print_table("Books", header, rows, accuracy_doc(tuning))


def staggered_pair(seed: int) -> float:
    """The correlation found for daily closes that are 12 hours apart. The true one is 0.8."""
    halves = np.random.default_rng(seed).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 2_000)
    prices, days = np.exp(0.01 * halves.cumsum(axis=0)), 86_400 * np.arange(1_000)
    pair = [Bars(days, prices[n::2, [n] * len(COLUMNS)]) for n in (0, 1)]
    return float(covariance(pair, np.ones(2))[0, 1])


def time_over_replay() -> float:
    """For ten years of 100 simulated daily series."""
    days = pd.bdate_range("2010-01-01", periods=2_520)
    basket = {
        f"S{seed}": pd.DataFrame(simulated_bars(len(days), seed=seed).values, days, COLUMNS)
        for seed in range(100)
    }
    nextbar.replay(basket["S0"], retrain_every=RETRAIN_EVERY)  # loads the compiled code
    began = time.perf_counter()
    nextbar.replay(basket, horizon=HORIZON, retrain_every=RETRAIN_EVERY)
    replayed = time.perf_counter()
    nextbar.covariance(basket, horizon=HORIZON, retrain_every=RETRAIN_EVERY)
    return (time.perf_counter() - replayed) / (replayed - began)


def report_simulated(tuning: bool) -> None:
    found = [staggered_pair(seed + (0 if tuning else 10**6)) for seed in range(200)]
    pair = "Correlation of 0.8, closes 12 hours apart"
    measurements = [
        Measurement(f"{pair}: mean of 200 pairs", float(np.mean(found)), ".2f"),
        Measurement(f"{pair}: standard deviation", float(np.std(found)), ".2f"),
    ]
    print_measurements("Simulated books", measurements, accuracy_doc(tuning))


def report_time() -> None:
    measurements = [Measurement("Time over the replay's", time_over_replay(), ".2f")]
    print_measurements("Ten years of 100 daily series", measurements, accuracy_doc(False))


if __name__ == "__main__":
    parser = argument_parser()
    parser.add_argument("--time", action="store_true", help="time the library instead")
    arguments = parser.parse_args()
    if arguments.time:
        report_time()
    else:
        with threadpool_limits(1):
            report_simulated(arguments.tuning)
            report_books(arguments.tuning)
