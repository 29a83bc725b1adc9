"""How often `evaluate` finds a difference that is not there, and one that is. All is simulated."""

from collections import Counter
from dataclasses import replace
from itertools import combinations

from benchmarks.forecasts.histories import simulated
from benchmarks.tables import print_table
from nextbar.research.comparison import (
    AGAINST,
    BETTER,
    MIXED,
    OURS,
    UNCLEAR,
    WITHOUT,
    WORSE,
)
from nextbar.research.evaluate import evaluate_basket
from nextbar.research.evaluation import Evaluation
from tests.support.datasets import dataset, flagged

_BARS, _HORIZONS = 2_000, (1, 20)
_WORDS = (BETTER, WORSE, MIXED, UNCLEAR)


def seeds_alone(horizon: int) -> Counter[str]:
    """105 pairs: on each of 7 markets, all pairs of 6 seeds, which share their replays."""
    found: Counter[str] = Counter()
    for market in range(7):
        bars, runs = simulated(_BARS, market, tuning=False).bars, []
        for seed in (0, 2, 4):
            ours, theirs = ({"X": dataset(bars, seed=seed + n)} for n in (0, 1))
            scored = evaluate_basket(ours, theirs, horizon=horizon).basket["X"]
            runs += [scored.runs[OURS], scored.runs[AGAINST]]
        for first, second in combinations(runs, 2):
            pair = replace(scored, runs=scored.runs | {OURS: first, AGAINST: second})
            found[Evaluation({"X": pair}, horizon, None).findings[AGAINST]] += 1
    return found


def real_difference(horizon: int) -> Counter[str]:
    """One side has a feature that announces the 4% of bars that are three times as large."""
    found: Counter[str] = Counter()
    for market in range(10):
        bars = flagged(simulated(_BARS, market, tuning=False).bars, 0.04, market)
        result = evaluate_basket({"X": dataset(bars, ("flag",))}, horizon=horizon)
        found[result.findings[WITHOUT + "flag"]] += 1
    return found


def constant_volatility(horizon: int, series: int, baskets: int) -> Counter[str]:
    found: Counter[str] = Counter()
    for first in range(0, series * baskets, series):
        seeds = range(first, first + series)
        basket = {str(n): simulated(_BARS, n, tuning=False, clustering=0.0) for n in seeds}
        found[evaluate_basket(basket, horizon=horizon).findings["constant"]] += 1
    return found


def main() -> None:
    rows = []
    for horizon in _HORIZONS:
        cases = {
            "Another seed": seeds_alone(horizon),
            "Without a useful feature": real_difference(horizon),
            "The constant, on constant volatility": constant_volatility(horizon, 1, 40),
            "The same, baskets of five": constant_volatility(horizon, 5, 8),
        }
        rows += [(name, horizon, *(found[w] for w in _WORDS)) for name, found in cases.items()]
    print_table("Findings on simulated markets", ["Rival", "Horizon", *_WORDS], rows)


if __name__ == "__main__":
    main()
