"""Real and simulated histories, and their way through `nextbar replay`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nextbar.bars import Bars, Feed
from nextbar.engine import PendingBars, Schedule, Series
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.research.dataset import Dataset, load_dataset
from nextbar.research.replay import replay
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import Timeframe
from nextbar_models import ModelConfig
from nextbar_models.compiled import Rows

BARS = Path(__file__).resolve().parents[3] / "shared" / "data" / "bars"
ABSENT = "Real series are skipped: the market data in ../shared/data is absent.\n"

_MOSCOW, _NEW_YORK = "Europe/Moscow", "America/New_York"
INTRADAY = {
    "ROSN_10m": _MOSCOW,
    "ROSN_1h": _MOSCOW,
    "SPY_1h": _NEW_YORK,
    "SPY_5m": _NEW_YORK,
    "EURUSD_1h": _NEW_YORK,
    "ETHUSDT_1h": "UTC",
    "BTCUSDTPERP_5m": "UTC",
    "MCL_5m": _NEW_YORK,
}
DAILY = {
    "ROSN_1d": _MOSCOW,
    "SPY_1d": _NEW_YORK,
    "GSPC_1d": _NEW_YORK,
    "BRENT_1d": "Europe/London",
    "BTCUSD_1d": "UTC",
}
ZONES = INTRADAY | DAILY | {"BTCUSD_1m": "UTC"}

COST_BPS = 2
RETRAIN_EVERY = 500
LAST_BARS = 15_000


def first_scored(bars: int) -> int:
    """The last 40% of a history are scored."""
    return bars * 3 // 5


def real(name: str, tuning: bool, last_bars: int | None = LAST_BARS) -> Dataset:
    """A file's last 15,000 bars; for `tuning`, only the first 60% of those."""
    dataset = load_dataset(str(BARS / f"{name}.csv.gz"), timezone=ZONES[name], cost_bps=COST_BPS)
    bars = dataset.bars[-last_bars:] if last_bars else dataset.bars
    bars = bars[: first_scored(len(bars))] if tuning else bars
    return _dataset(dataset.series, dataset.reader.market(dataset.series.feed) or Market(), bars)


def simulated(count: int, seed: int, tuning: bool, **traits: Any) -> Dataset:
    """Hourly bars of 1%. The seeds for `tuning` are never reported."""
    bars = simulated_bars(count, seed=seed + (0 if tuning else 10**6), volatility=0.01, **traits)
    return hourly(bars)


def hourly(bars: Bars) -> Dataset:
    return dataset_of(bars, Timeframe.H1, Market())


def dataset_of(bars: Bars, timeframe: Timeframe, market: Market) -> Dataset:
    config = ModelConfig(timeframe.seconds, cost=COST_BPS / 1e4)
    return _dataset(Series(Feed("file", "BARS", timeframe), (), config, Schedule()), market, bars)


def forecasts(dataset: Dataset, every_bars: int | None = RETRAIN_EVERY) -> Rows:
    """Row i forecasts bar i + 1."""
    return horizon_forecasts(dataset, every_bars)[:, 0]


def horizon_forecasts(
    dataset: Dataset, every_bars: int | None = RETRAIN_EVERY, **config: Any
) -> Rows:
    """[n - 1, horizons] Row i forecasts the bars from i + 1 on.

    With no `every_bars`, it retrains every night, as a service would that was started
    RETRAIN_EVERY bars before the scored ones. `config` changes fields of the `ModelConfig`.
    """
    series = replace(
        dataset.series,
        config=replace(dataset.series.config, **config),
        schedule=Schedule(every_bars=every_bars),
    )
    started = int(dataset.bars.time[max(first_scored(len(dataset.bars)) - RETRAIN_EVERY, 0)])
    steps = replay(replace(dataset, series=series), live_from=started)
    return np.concatenate([step.predictions for step in steps])[:-1]


def _dataset(series: Series, market: Market, bars: Bars) -> Dataset:
    """Trainings read the past, so it too must hold these bars and no others."""
    return Dataset(series, bars, PendingBars([BarUpdate(series.feed, market, bars)]))
