"""What the engine needs to know about one series."""

from dataclasses import dataclass
from typing import Any

from nextbar.bars import Feed
from nextbar.engine.schedule import Schedule
from nextbar.settings import SeriesSettings, Settings
from nextbar.timeframes import Timeframe
from nextbar_models import ModelConfig


@dataclass(frozen=True)
class Series:
    """A feed that is forecast, with all the settings that decide its forecasts."""

    feed: Feed
    inputs: tuple[Feed, ...]
    config: ModelConfig
    schedule: Schedule
    input_lags: tuple[int, ...] = ()
    """For each input, how many seconds before the series' bar its own must close to be seen."""
    features: tuple[str, ...] = ()
    """The names of the user's own features; `config.features` counts them."""

    def lag_of(self, column: int) -> int:
        return self.input_lags[column] if self.input_lags else 0


def series_of(settings: Settings, entry: SeriesSettings, timeframe: Timeframe) -> Series:
    chosen: dict[str, Any] = {"horizons": entry.horizons, "features": len(entry.features)}
    for tuning in (settings, entry):
        values = {"window": tuning.window, "hidden": tuning.layers, "seed": tuning.seed}
        chosen |= {name: value for name, value in values.items() if value is not None}
    return Series(
        Feed(entry.source, entry.symbol, timeframe),
        tuple(Feed(item.source, item.symbol, item.timeframe or timeframe) for item in entry.inputs),
        ModelConfig(
            timeframe.seconds, inputs=len(entry.inputs), cost=entry.cost_bps / 1e4, **chosen
        ),
        Schedule(settings.nightly_hour),
        tuple(item.delay_seconds for item in entry.inputs),
        entry.features,
    )
