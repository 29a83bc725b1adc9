"""`nextbar compare`: runs the article's experiment, and prints its tables."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from textwrap import fill

from nextbar.article.methods import Task
from nextbar.article.report import comparison_report
from nextbar.article.summary import (
    LEGEND,
    ROWS,
    Summary,
    SummaryTable,
    conclusion,
    setting,
    summarise,
    tables,
)
from nextbar.article.tuning import compare, rounds
from nextbar.article.windows import TARGETS, ConstantTargetError, Parts, Target, parts_of
from nextbar.errors import NextbarError
from nextbar.research.dataset import Dataset
from nextbar.system.output import output_file, progress_bar

log = logging.getLogger(__name__)


def run_comparison(
    dataset: Dataset,
    target: Target | None,
    *,
    window: int,
    hidden: int,
    iterations: int,
    seeds: int,
    report: Path | None,
    as_json: bool,
) -> None:
    feed, seed = dataset.series.feed, dataset.series.config.seed
    title = f"{feed.symbol} {feed.timeframe}: the fast method against backprop"
    examples = _examples(dataset, [target] if target else TARGETS, window)
    with (
        output_file(report, dataset.files) if report else nullcontext() as report_file,
        progress_bar("comparing", len(examples) * rounds(seeds), "rounds") as progress,
    ):
        summaries = {
            name: summarise(compare(Task(parts, hidden, iterations), seeds, seed, progress))
            for name, parts in examples.items()
        }
        if report_file:
            report_file.write(comparison_report(title, summaries))
    if as_json:
        fields = {name: asdict(summary) for name, summary in summaries.items()}
        print(json.dumps(fields, indent=2, allow_nan=False))
    else:
        _print_tables(title, summaries)


def _examples(dataset: Dataset, targets: Sequence[Target], window: int) -> dict[Target, Parts]:
    """A file of closes has no heights, and is still compared on its returns."""
    log_returns, examples, causes = dataset.log_returns(), {}, []
    for target in targets:
        try:
            examples[target] = parts_of(log_returns, target, window)
        except ConstantTargetError as error:
            causes.append(str(error))
    if not examples:
        raise NextbarError(f"{causes[0]}; give bars whose open, high, low and close all move")
    for cause in causes:
        log.warning("%s, so it is left out", cause)
    return examples


def _print_tables(title: str, summaries: Mapping[Target, Summary]) -> None:
    print(f"{title}.\n{fill(ROWS, 100)}\n{fill(LEGEND, 100)}")
    for target, summary in summaries.items():
        print(f"\n{target.capitalize()}. {setting(summary)}")
        for table in tables(summary):
            print(f"\n{table.title}\n{_aligned(table)}")
    print("\nConclusion")
    for target, summary in summaries.items():
        print(fill(f"{target.capitalize()}. {conclusion(summary)}", 100))


def _aligned(table: SummaryTable) -> str:
    """Padded rather than fitted to the terminal, so that no figure is ever cut short."""
    rows = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in rows)
