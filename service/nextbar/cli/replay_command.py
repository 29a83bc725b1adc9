"""`nextbar replay`: writes the rows and the report, and prints the scores."""

from collections.abc import Mapping
from typing import Any

from nextbar.research.dataset import Dataset
from nextbar.research.replay import replay_to_files


def run_replay(datasets: Mapping[str, Dataset], horizons: list[int], **options: Any) -> None:
    for symbol, cards in replay_to_files(datasets, horizons, **options).items():
        dataset = datasets[symbol]
        for card in cards.values():
            print(f"{symbol} {dataset.series.feed.timeframe}: {len(dataset.bars):,} bars replayed")
            for name, value in card.items():
                print(f"  {name:<24}{value}")
