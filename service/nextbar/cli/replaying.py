"""Runs a replay, shows its progress, and prints its scores."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from nextbar.cli.outputs import progress_bar, written
from nextbar.engine import Step
from nextbar.errors import NextbarError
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
    if out and report and out.resolve() == report.resolve():
        raise NextbarError(f"--out and --report both name {out}; give each its own file")
    schedule = replace(study.series.schedule, every_bars=every_bars)
    study = replace(study, series=replace(study.series, schedule=schedule))
    feed = study.series.feed
    steps: list[Step] = []
    with ExitStack() as stack:
        # Both files are opened first, so that a wrong path shows before the work and not after.
        rows_file, report_file = (
            stack.enter_context(written(path, study.files)) if path else None
            for path in (out, report)
        )
        progress = stack.enter_context(progress_bar("replaying", len(study.bars), "bars"))
        if rows_file:
            rows_file.write(csv_header())
        for step in replay(study, live_from, progress):
            if rows_file:
                rows_file.writelines(csv_lines(feed, step.forecasts))
            steps.append(replace(step, forecasts=[]))
        card = scorecard(steps, study.series.recipe.cost)
        if report_file:
            from nextbar.offline.replay_report import replay_report

            report_file.write(replay_report(study, steps, card))
    print(f"{feed.symbol} {feed.timeframe}: {len(study.bars):,} bars replayed")
    for name, value in card.items():
        print(f"  {name:<24}{value}")
