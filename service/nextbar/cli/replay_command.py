"""`nextbar replay`: writes the rows and the report, and prints the scores."""

from pathlib import Path

from nextbar.research.dataset import Dataset
from nextbar.research.replay import replay_to_files
from nextbar.system.output import progress_bar


def run_replay(
    dataset: Dataset,
    horizon: int,
    every_bars: int | None,
    live_from: int | None,
    out: Path | None,
    report: Path | None,
) -> None:
    with progress_bar("replaying", len(dataset.bars), "bars") as progress:
        card = replay_to_files(dataset, horizon, every_bars, live_from, out, report, progress)
    feed = dataset.series.feed
    print(f"{feed.symbol} {feed.timeframe}: {len(dataset.bars):,} bars replayed")
    for name, value in card.items():
        print(f"  {name:<24}{value}")
