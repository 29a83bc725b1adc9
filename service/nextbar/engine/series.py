"""What the engine needs to know about one series."""

from dataclasses import dataclass, replace

from nextbar.bars import Feed
from nextbar.engine.schedule import Schedule
from nextbar_models import Recipe


@dataclass(frozen=True)
class Series:
    feed: Feed
    inputs: tuple[Feed, ...]
    recipe: Recipe
    schedule: Schedule
    input_lags: tuple[int, ...] = ()
    """For each input, how many seconds before the series' bar its own must close to be seen."""

    def lag_of(self, column: int) -> int:
        return self.input_lags[column] if self.input_lags else 0

    def at_cost(self, cost: float) -> "Series":
        return replace(self, recipe=replace(self.recipe, cost=cost))
