"""`nextbar replay`: writes the rows and the report, and prints the scores."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from nextbar.cli.output import output_file, progress_bar
from nextbar.engine import Step
from nextbar.errors import NextbarError
from nextbar.formats import csv_header, csv_lines
from nextbar.research.dataset import Dataset
from nextbar.research.replay import replay, scorecard


def run_replay(
    dataset: Dataset,
    horizon: int,
    every_bars: int | None,
    live_from: int | None,
    out: Path | None,
    report: Path | None,
) -> None:
    if out and report and out.resolve() == report.resolve():
        raise NextbarError(f"--out and --report both name {out}; give each its own file")
    schedule = replace(dataset.series.schedule, every_bars=every_bars)
    dataset = replace(dataset, series=replace(dataset.series, schedule=schedule))
    feed = dataset.series.feed
    steps: list[Step] = []
    with ExitStack() as stack:
        # Both files are opened first, so that a wrong path shows before the work and not after.
        rows_file, report_file = (
            stack.enter_context(output_file(path, dataset.files)) if path else None
            for path in (out, report)
        )
        progress = stack.enter_context(progress_bar("replaying", len(dataset.bars), "bars"))
        if rows_file:
            rows_file.write(csv_header())
        for step in replay(dataset, live_from, progress, horizon):
            if rows_file:
                rows_file.writelines(csv_lines(feed, step.forecasts))
            steps.append(replace(step, forecasts=[]))
        card = scorecard(steps, dataset.series.config.cost, horizon)
        if report_file:
            from nextbar.research.reports import replay_report

            report_file.write(replay_report(dataset, steps, card, horizon))
    print(f"{feed.symbol} {feed.timeframe}: {len(dataset.bars):,} bars replayed")
    for name, value in card.items():
        print(f"  {name:<24}{value}")
