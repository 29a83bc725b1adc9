"""The training set: the corpus, forms of it that show more kinds of series, and simulated bars.

Every random choice is made from a series' name and the count of its bars so far, so later bars
never change an earlier example.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from nextbar.bars import VOLUME, Bars, Float64s, Times, widened
from nextbar.engine.inputs import log_prices
from nextbar.markets import Market
from nextbar.timeframes import DAY, WEEK, Timeframe
from nextbar_models import FIRST_FORECAST, LogReturns, ModelConfig
from nextbar_models.compiled import Float32s
from nextbar_models.config import BASE_LADDER, HIGH, LOW
from nextbar_models.features.columns import base_columns
from nextbar_models.features.extractor import Features
from nextbar_models.features.targets import WEIGHT, horizon_targets
from pretraining import corpus, simulated

SIMULATED = "simulated"
_SIMULATED_MARKETS = 660
_HORIZON_WEIGHTS = np.array([1.0, 0.6, 0.3, 0.07], np.float32)  # their outcomes overlap
_MIRRORED_SHARE = 0.35  # of series also turned upside down, so that no tail is taken as the longer
_NO_VOLUME_SHARE, _WEEKLY_SHARE = 0.15, 0.3
_YOUNG_BARS, _YOUNG_EVERY = 300, 2_500
_BASKETS, _BASKET_STOCKS, _BASKET_WICK = 8, 20, 0.45
# Neighbouring bars share most of their outcomes, so plentiful kinds keep only some.
_KEPT = {"stock daily": 0.4, "crypto intraday": 0.5, "fx intraday": 0.5, SIMULATED: 0.6}


class History(NamedTuple):
    """Bars to learn from. Their kind, such as "fx daily", decides their weight."""

    name: str
    kind: str
    timeframe: Timeframe
    zone: str
    bars: Bars


@dataclass(frozen=True)
class TrainingSet:
    features: Float32s
    targets: Float32s
    kinds: "pd.Categorical[str]"
    closed_by: Times
    """An instant by which each example's longest outcome had closed, whatever its zone."""


def histories() -> Iterator[History]:
    for seed in range(_SIMULATED_MARKETS):
        timeframe, bars = simulated.market(seed)
        yield History(str(seed), SIMULATED, timeframe, "UTC", bars)
    yield from _baskets()
    for name, entry in corpus.entries().iterrows():
        timeframe, bars = Timeframe(entry["timeframe"]), corpus.bars_of(str(name))
        kind = f"{entry['class']} {'intraday' if timeframe.intraday else 'daily'}"
        yield History(str(name), kind, timeframe, entry["timezone"], bars)
        if not timeframe.intraday and _random(str(name), "weekly").random() < _WEEKLY_SHARE:
            yield History(f"{name} weekly", "weekly", Timeframe.W1, "UTC", _weeks(bars))


def examples_of(history: History) -> list[TrainingSet]:
    """Those of the series as it is, maybe upside down, and restarted now and then."""
    bars, timeframe, random = history.bars, history.timeframe, _random(history.name, "forms")
    local_time = Market(zone=history.zone).local_times(bars.time, timeframe)
    volume = bars.values[:, VOLUME] * (random.random() > _NO_VOLUME_SHARE)
    whole = LogReturns(bars.time, local_time, log_prices(bars), volume, np.empty((len(bars), 0)))
    forms = {"whole": whole}
    if history.kind != SIMULATED:
        if random.random() < _MIRRORED_SHARE:
            forms["mirrored"] = _mirrored(whole)
        for start in range(int(random.integers(200, _YOUNG_EVERY)), len(bars), _YOUNG_EVERY):
            forms[f"young {start}"] = whole[start : start + _YOUNG_BARS + BASE_LADDER[-1]]
    return [_examples(history, form, _random(history.name, name)) for name, form in forms.items()]


def joined(parts: list[TrainingSet]) -> TrainingSet:
    return TrainingSet(
        np.concatenate([part.features for part in parts]),
        np.concatenate([part.targets for part in parts]),
        pd.api.types.union_categoricals([part.kinds for part in parts], sort_categories=True),
        np.concatenate([part.closed_by for part in parts]),
    )


def _examples(history: History, bars: LogReturns, random: np.random.Generator) -> TrainingSet:
    step = history.timeframe.seconds
    features, scaled, scales = Features(ModelConfig(step, horizons=BASE_LADDER)).advance(bars)
    kept = (random.random(len(bars)) < _KEPT.get(history.kind, 1.0)) & ~scaled["halted"]
    kept[: FIRST_FORECAST - 10] = kept[max(0, len(bars) - BASE_LADDER[-1]) :] = False
    rows = np.flatnonzero(kept)
    targets = horizon_targets(BASE_LADDER, scaled, scales)
    targets[:, :, WEIGHT] *= _HORIZON_WEIGHTS
    closed_by = (bars.time[rows + BASE_LADDER[-1]] + step + DAY) * (history.kind != SIMULATED)
    kinds = pd.Categorical.from_codes(np.zeros(len(rows), int), pd.Index([history.kind]))
    return TrainingSet(
        features[rows, -base_columns() :], targets.reshape(len(bars), -1)[rows], kinds, closed_by
    )


def _mirrored(bars: LogReturns) -> LogReturns:
    prices = -bars.prices
    prices[:, [HIGH, LOW]] = prices[:, [LOW, HIGH]]
    return replace(bars, prices=prices)


def _weeks(days: Bars) -> Bars:
    mondays = days.time - (days.time - 4 * DAY) % WEEK
    rules = dict(enumerate(("first", "max", "min", "last", "sum")))
    weeks = pd.DataFrame(days.values).groupby(mondays).agg(rules)
    return Bars(weeks.index.to_numpy(), weeks.to_numpy())


def _baskets() -> Iterator[History]:
    """Equally weighted indices of stocks, since the corpus has no index before 2005.

    An index's wicks are shorter than its members', whose extremes come at different times.
    """
    entries = corpus.entries()
    old = entries[(entries["class"] == "stock") & (entries["first"] < "1980-02")]
    for seed in range(_BASKETS):
        names = np.random.default_rng(seed).permutation(old.index)[:_BASKET_STOCKS]
        mean = pd.concat(map(_candles, names)).groupby(level=0).mean()
        closes = mean["close"].cumsum()
        opens = closes - mean["close"] + mean["open"]
        highs = np.maximum(opens, closes) + _BASKET_WICK * mean["above"]
        lows = np.minimum(opens, closes) - _BASKET_WICK * mean["below"]
        values: Float64s = np.exp(np.column_stack([opens, highs, lows, closes, mean["volume"]]))
        bars = Bars(mean.index.to_numpy(), widened(values))
        yield History(f"basket {seed}", "basket daily", Timeframe.D1, "UTC", bars)


def _candles(name: str) -> pd.DataFrame:
    bars = corpus.bars_of(name)
    opened, high, low, close = log_prices(bars).T
    columns = {
        "open": opened,
        "close": close,
        "above": high - np.maximum(opened, close),
        "below": np.minimum(opened, close) - low,
        "volume": np.log1p(bars.values[:, VOLUME]),
    }
    return pd.DataFrame(columns, bars.time)


def _random(name: str, purpose: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(f"{name} {purpose}".encode()))
