"""Forecasts on a sample of each class of the corpus, against three forms of ATR."""

import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.forecasts import horizons, peers, young
from benchmarks.forecasts.accuracy import Losses, Outcomes
from benchmarks.forecasts.comparisons import SETS
from benchmarks.forecasts.histories import ABSENT, BARS, DAILY, INTRADAY, horizon_forecasts, real
from benchmarks.forecasts.losses import (
    FORECAST,
    HEIGHT_ERROR,
    HORIZONS,
    QUANTILE_LOSS,
    TOUCHED,
    losses_of,
    ratios,
    touch_rates,
    touch_rows,
)
from benchmarks.forecasts.released_forecasts import prepare, released_forecasts
from benchmarks.forecasts.samples import Member, by_class, measured, sample, sample_parser
from benchmarks.tables import accuracy_doc, print_table
from nextbar.research.dataset import Dataset
from nextbar_models import FIRST_TRAINING, QUANTILES, LogReturns, peer_forecasts
from nextbar_models.compiled import Rows
from nextbar_models.config import CLOSE, HIGH, LOW

_INDICES = ("SPY_1d", "GSPC_1d")
_OURS, _RELEASED = "nextbar", "released"


class Result(NamedTuple):
    """One series' losses over each rival's, each version's touch rates, and its young cuts."""

    ratios: dict[str, pd.Series]
    touch_rates: dict[str, pd.Series]
    cuts: list[young.Cut]


def main(tuning: bool, released: bool, most: int | None) -> None:
    began, members = time.perf_counter(), sample(tuning, most)
    indices = {name: real(name, tuning, last_bars=None) for name in _INDICES}
    headline = {name: real(name, tuning) for name in INTRADAY | DAILY} if released else {}
    if released:
        prepare([*map(Member.dataset, members), *indices.values(), *headline.values()])
    results = measured(partial(_measure, released=released), members)
    doc = None if most else accuracy_doc(tuning)

    for peer in peers.RANGE_PEERS:
        _report_ratios(peer, results, members, doc)
    rates = _touch_rates(_OURS, results, members, indices)
    print_table("Wide: touched, %", ["Class", "Bars", *TOUCHED], touch_rows(rates), doc)
    _report_young(results, members, doc)
    if released:
        rates = _touch_rates(_RELEASED, results, members, indices)
        print_table("Released: touched, %", ["Class", "Bars", *TOUCHED], touch_rows(rates))
        _report_ratios(_RELEASED, results, members, None)
        _report_headline(headline)
    print(f"{len(members)} series in {time.perf_counter() - began:.0f} s.")


def _measure(member: Member, released: bool) -> Result:
    dataset = member.dataset()
    log_returns = dataset.log_returns()
    versions = {_OURS: horizon_forecasts(dataset)}
    if released:
        versions[_RELEASED] = released_forecasts(dataset)
    rivals = {peer: _by_peer(peer, log_returns, member.first) for peer in peers.RANGE_PEERS}
    losses = {
        name: losses_of(log_returns, predicted).iloc[member.first :]
        for name, predicted in (rivals | versions).items()
    }
    ours = losses.pop(_OURS)
    return Result(
        {name: ratios(ours, theirs) for name, theirs in losses.items()},
        {name: touch_rates(log_returns, said, member.first) for name, said in versions.items()},
        young.cuts_of(member),
    )


def _by_peer(peer: str, log_returns: LogReturns, first: int) -> Rows:
    """Its forecasts in the shape of ours. Quantiles and heights are of the next bar alone."""
    predicted = np.zeros((len(log_returns) - 1, len(HORIZONS)), FORECAST)
    scales = [peers.RANGE_PEERS[peer](log_returns, bars) for bars in HORIZONS]
    for column, bars in enumerate(HORIZONS):
        risks = peer_forecasts(log_returns, bars, scales[column])[0][:-1]
        predicted[:, column][list(risks.dtype.names)] = risks
    prices = log_returns.prices[1:]
    found = np.column_stack(
        [*[prices[:, CLOSE]] * len(QUANTILES), prices[:, HIGH] - prices[:, LOW]]
    )
    said = peers.multiplied(scales[0], found, 1, np.array([*QUANTILES, 0.5]), first)
    predicted["quantiles"][:, 0], predicted["expected_height"][:, 0] = said[:, :-1], said[:, -1]
    return predicted


def _report_ratios(
    rival: str, results: list[Result], members: list[Member], doc: Path | None
) -> None:
    table = by_class([result.ratios[rival] for result in results], members)
    print_table(f"Wide: over {rival}", ["Class", *table], table.itertuples(), doc)


def _touch_rates(
    version: str, results: list[Result], members: list[Member], indices: dict[str, Dataset]
) -> pd.DataFrame:
    rates = by_class([result.touch_rates[version] for result in results], members)
    forecasts = horizon_forecasts if version == _OURS else released_forecasts
    for name, dataset in indices.items():
        whole = touch_rates(dataset.log_returns(), forecasts(dataset), FIRST_TRAINING - 1)
        rates.loc[f"All of {name}"] = whole
    return rates.drop(list(SETS), errors="ignore")


def _report_young(results: list[Result], members: list[Member], doc: Path | None) -> None:
    classes: dict[str, list[Result]] = {}
    for member, result in zip(members, results, strict=True):
        classes.setdefault(member.market_class, []).append(result)
    cuts = {name: [cut for one in group for cut in one.cuts] for name, group in classes.items()}
    table = pd.DataFrame({name: young.figures_of(group) for name, group in cuts.items()}).T
    table.insert(0, "Series", [len(group) for group in classes.values()])
    print_table("Young series, over ATR in hindsight", ["Class", *table], table.itertuples(), doc)


def _report_headline(datasets: dict[str, Dataset]) -> None:
    """The scores of `benchmarks.forecasts`, on its bars and by its rules."""
    rows = {}
    for name, dataset in datasets.items():
        log_returns, outcomes = dataset.log_returns(), Outcomes(dataset)
        both = horizon_forecasts(dataset), released_forecasts(dataset)
        risks = ratios(*(horizons.losses(log_returns, predicted) for predicted in both))
        next_bar = Losses.over(*(outcomes.losses_of(predicted[:, 0]) for predicted in both))
        rows[name] = pd.concat([risks, pd.Series(next_bar, [QUANTILE_LOSS, HEIGHT_ERROR])])
    table = pd.DataFrame(rows).T
    for name, members in SETS.items():
        table.loc[name] = table.loc[members].mean(skipna=False)
    print_table("The 13 series: over released", ["Series", *table], table.itertuples())


if __name__ == "__main__":
    parser = sample_parser()
    parser.add_argument(
        "--released", action="store_true", help="also print the ratios over the released version"
    )
    arguments = parser.parse_args()
    if not BARS.is_dir():
        parser.exit(message=ABSENT)
    with threadpool_limits(1):
        main(arguments.tuning, arguments.released, arguments.series)
