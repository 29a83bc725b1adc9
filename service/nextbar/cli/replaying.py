"""Runs a replay, shows its progress, and prints its scores."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from nextbar.cli.outputs import progress_bar, written
from nextbar.forecasts import csv_header, csv_lines
from nextbar.offline.replay import replay
from nextbar.offline.scorecard import scorecard
from nextbar.offline.study import Study


def run_replay(
    study: Study,
    every_bars: int | None,
    live_from: int | None,
    out: Path | None,
    report: Path | None,
) -> None:
    schedule = replace(study.series.schedule, every_bars=every_bars)
    study = replace(study, series=replace(study.series, schedule=schedule))
    feed = study.series.feed
    trained = promoted = 0
    with ExitStack() as stack:
        rows_file = stack.enter_context(written(out, study.files)) if out else None
        progress = stack.enter_context(progress_bar("replaying", len(study.bars), "bars"))
        if rows_file:
            rows_file.write(csv_header())
        for step in replay(study, live_from, progress):
            if rows_file:
                rows_file.writelines(csv_lines(feed, step.forecasts))
            trained += len(step.promotions)
            promoted += sum(promotion.promoted for promotion in step.promotions)
    card = scorecard(step.state.record.scores(live=False, recent=False), study.series.recipe.cost)
    card["Models promoted"] = f"{promoted:,} of {trained:,}"
    print(f"{feed.symbol} {feed.timeframe}: {len(study.bars):,} bars replayed")
    for name, value in card.items():
        print(f"  {name:<24}{value}")
