"""Walks a history forward with the live engine, and evaluates what it forecast."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Event, Lock
from typing import TextIO

import numpy as np
from numpy.lib.recfunctions import repack_fields

from nextbar.bars import Feed
from nextbar.engine import State, Step, advance, parallel_training
from nextbar.engine.retraining import SharedExamples
from nextbar.engine.warmup import compile_kernels
from nextbar.errors import NextbarError
from nextbar.formats import csv_header, csv_text
from nextbar.research.book_scoring import score_book
from nextbar.research.comparison import Scored
from nextbar.research.dataset import Dataset
from nextbar.research.evaluation import Evaluation
from nextbar.research.scoring import Sample
from nextbar.schema import Forecast, cells_of
from nextbar.system.output import output_file, progress_bar
from nextbar.system.pool import CORES
from nextbar_models import Scores
from nextbar_models.compiled import Rows

CHUNK_BARS = 50_000  # rows are written as they come, so memory does not grow with the file
CSV_ROWS = 200  # serialised at once, which the processor's cache holds


def replay(
    dataset: Dataset,
    live_from: int | None = None,
    progress: Callable[[int], None] = lambda bars: None,
    horizon: int | None = None,
) -> Iterator[Step]:
    """Bars that closed before `live_from` count as history, and are retrained on sparsely.

    The steps hold the rows of one `horizon`, or else of all.
    """
    series, bars = dataset.series, dataset.bars
    state = State.new(series, int(bars.time[0]) if live_from is None else live_from)
    compile_kernels()
    with parallel_training(run=SharedExamples()) as start_training:
        for start in range(0, len(bars), CHUNK_BARS):
            chunk = bars[start : start + CHUNK_BARS]
            step = advance(
                state, chunk, dataset.reader, start_training, progress=progress, horizon=horizon
            )
            state = step.state
            yield step


def forecasts_of(dataset: Dataset, steps: Iterable[Step], horizon: int) -> Rows:
    """What is scored of one horizon's forecast at every bar."""
    column = dataset.series.config.horizons.index(horizon)
    fields = ["low_quantiles", "high_quantiles", "volatility", "halted"]
    return np.concatenate([repack_fields(step.predictions[:, column][fields]) for step in steps])


@contextmanager
def side_by_side(
    progress: Callable[[int], None],
) -> Iterator[tuple[Executor, Callable[[int], None]]]:
    """A thread for each core, and a `progress` for their replays that ends them with the block."""
    pool, lock, ended = ThreadPoolExecutor(CORES, "replay"), Lock(), Event()

    def count(bars: int) -> None:
        if ended.is_set():
            raise CancelledError
        with lock:
            progress(bars)

    try:
        yield pool, count
    finally:
        ended.set()
        pool.shutdown(wait=False, cancel_futures=True)


def replay_to_files(
    datasets: Mapping[str, Dataset],
    horizons: Sequence[int],
    retrain_every: int | None = None,
    live_from: int | None = None,
    out: Path | None = None,
    report: Path | None = None,
    quiet_seconds: float = 0.0,
    take_rows: Callable[[str, list[Forecast]], None] = lambda symbol, rows: None,
    evaluated: bool = True,
) -> list[Evaluation]:
    """Writes the rows and the report if asked to. If `evaluated`, evaluates each horizon."""
    if out and report and out.resolve() == report.resolve():
        raise NextbarError(f"--out and --report both name {out}; give each its own file")
    if report and len(horizons) > 1:
        raise NextbarError("a replay's report is of one horizon")
    read = [path for dataset in datasets.values() for path in dataset.files]

    def run(symbol: str, file: TextIO | None) -> list[Step]:
        dataset, steps = datasets[symbol].retrained_every(retrain_every), []
        for step in replay(dataset, live_from, count, horizons[0] if len(horizons) == 1 else None):
            rows = [row for row in step.forecasts if row.horizon in horizons]
            if file:
                _write_rows(file, dataset.series.feed._replace(symbol=symbol), rows)
            take_rows(symbol, rows)
            steps.append(replace(step, forecasts=[]))
        return steps

    def evaluation(horizon: int) -> Evaluation:
        scored, lines = {}, {}
        for symbol, dataset in datasets.items():
            ours = forecasts_of(dataset, replayed[symbol], horizon)
            sample = Sample.of(dataset.log_returns(), horizon, ours["halted"])
            scored[symbol] = Scored.of(dataset, sample, ours)
            lines[symbol] = _other_scores(replayed[symbol], dataset.series.config.cost, horizon)
        book = score_book(list(scored.values()))
        return Evaluation(scored, horizon, retrain_every, book, lines, nightly=live_from is None)

    with ExitStack() as stack:
        # Both files are opened first, so that a wrong path shows before the work and not after.
        columns = ",".join(csv_header().split(",")[:3])
        rows_file = stack.enter_context(output_file(out, read, columns)) if out else None
        report_file = stack.enter_context(output_file(report, read)) if report else None
        if rows_file:
            rows_file.write(csv_header())
        bars = sum(len(dataset.bars) for dataset in datasets.values())
        progress = stack.enter_context(progress_bar("replaying", bars, "bars", quiet_seconds))
        pool, count = stack.enter_context(side_by_side(progress))
        # The first series goes straight to the file, and the others wait for their turn.
        waiting = {symbol: io.StringIO() for symbol in list(datasets)[1:] if rows_file}
        started = {name: pool.submit(run, name, waiting.get(name, rows_file)) for name in datasets}
        replayed = {}
        for symbol, future in started.items():
            replayed[symbol] = future.result()
            if rows_file and symbol in waiting:
                with waiting[symbol] as text:
                    rows_file.write(text.getvalue())
        results = [evaluation(horizon) for horizon in horizons if evaluated or report]
        if report_file:
            report_file.write(results[0].to_html())
    return results


def _write_rows(file: TextIO, feed: Feed, rows: Sequence[Forecast]) -> None:
    for start in range(0, len(rows), CSV_ROWS):
        file.write(csv_text(feed, map(cells_of, rows[start : start + CSV_ROWS])).decode())


def _other_scores(steps: Sequence[Step], cost: float, horizon: int) -> dict[str, str]:
    """What the record knows beyond stops and volatility, as text by its labels."""
    record = steps[-1].state.record
    risk = record.horizon_scores(horizon, live=False, recent=False)
    next_bar = record.scores(live=False, recent=False)
    decisions = [promotion.promoted for step in steps for promotion in step.promotions]
    if not (risk and risk.bars and next_bar):
        return {"Forecasts scored": "none: no forecast has met all its bars"}
    unscored = f" ({risk.unscored:,} more met a halt instead)" if risk.unscored else ""
    return {
        "Forecasts scored": f"{risk.bars:,}{unscored}",
        "Coverage, q10 to q90": f"{_format(risk.coverage, '.1%')} (80% is right)",
        **(_next_bar_lines(next_bar, cost) if horizon == 1 else {}),
        "Models promoted": f"{sum(decisions):,} of {len(decisions):,}",
    }


def _next_bar_lines(scores: Scores, cost: float) -> dict[str, str]:
    naive = "the naive forecast"
    signals = f"{scores.signals:,} at a cost of {cost * 1e4:g} bp"
    if scores.signal_return is not None:
        signals += f"; their log returns add up to {scores.signal_return:+.2%} after costs"
    return {
        "Quantile loss": _against(naive, scores.quantile_loss, scores.quantile_loss_ratio),
        "Height error": _against(naive, scores.height_error, scores.height_error_ratio),
        "Brier score of p_up": f"{_format(scores.brier, '.4f')} (a coin gets 0.2500)",
        "Hit rate": (
            f"{_format(scores.hit_rate, '.1%')} (95% interval:"
            f" {_format(scores.hit_rate_low, '.1%')} to {_format(scores.hit_rate_high, '.1%')})"
        ),
        "Signals": signals,
    }


def _against(peer: str, error: float | None, ratio: float | None) -> str:
    share = "too few to compare with" if ratio is None else f"{ratio:.3f} of"
    return f"{_format(error, '.6f')} ({share} {peer}'s)"


def _format(value: float | None, form: str) -> str:
    return "unknown" if value is None else format(value, form)
