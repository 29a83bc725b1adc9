"""What the engine needs to know about one series."""

from dataclasses import dataclass

from nextbar.bars import Feed
from nextbar.engine.schedule import Schedule
from nextbar_models import FORMAT, Recipe


@dataclass(frozen=True)
class Series:
    feed: Feed
    inputs: tuple[Feed, ...]
    recipe: Recipe
    schedule: Schedule

    @property
    def fingerprint(self) -> str:
        """Changes whenever what was learned before would no longer mean the same."""
        return f"{FORMAT} {self.recipe} {[str(feed) for feed in self.inputs]}"
