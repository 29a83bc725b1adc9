"""Walks a history forward with the live engine, and summarises its scores."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Event, Lock
from typing import TextIO

from nextbar.bars import Feed
from nextbar.engine import State, Step, advance, parallel_training
from nextbar.engine.retraining import SharedExamples
from nextbar.engine.warmup import compile_kernels
from nextbar.errors import NextbarError
from nextbar.formats import csv_header, csv_text
from nextbar.research.dataset import Dataset
from nextbar.schema import Forecast, cells_of
from nextbar.system.output import output_file, progress_bar
from nextbar.system.pool import CORES
from nextbar_models import TOUCH_RATES, HorizonScores, Scores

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
) -> dict[str, dict[int, dict[str, str]]]:
    """Writes the rows and the report if asked to, and gives scorecards by symbol and horizon."""
    if out and report and out.resolve() == report.resolve():
        raise NextbarError(f"--out and --report both name {out}; give each its own file")
    if report and len(datasets) * len(horizons) > 1:
        raise NextbarError("a replay's report is of one series and one horizon")
    read = [path for dataset in datasets.values() for path in dataset.files]

    def run(symbol: str, file: TextIO | None) -> dict[int, dict[str, str]]:
        dataset, steps = datasets[symbol].retrained_every(retrain_every), []
        for step in replay(dataset, live_from, count, horizons[0] if len(horizons) == 1 else None):
            rows = [row for row in step.forecasts if row.horizon in horizons]
            if file:
                _write_rows(file, dataset.series.feed._replace(symbol=symbol), rows)
            take_rows(symbol, rows)
            steps.append(replace(step, forecasts=[]))
        cards = {n: scorecard(steps, dataset.series.config.cost, n) for n in horizons}
        if report_file:
            from nextbar.research.reports import replay_report

            report_file.write(replay_report(dataset, steps, cards[horizons[0]], horizons[0]))
        return cards

    with ExitStack() as stack:
        # Both files are opened first, so that a wrong path shows before the work and not after.
        rows_file, report_file = (
            stack.enter_context(output_file(path, read)) if path else None for path in (out, report)
        )
        if rows_file:
            rows_file.write(csv_header())
        bars = sum(len(dataset.bars) for dataset in datasets.values())
        progress = stack.enter_context(progress_bar("replaying", bars, "bars", quiet_seconds))
        pool, count = stack.enter_context(side_by_side(progress))
        # The first series goes straight to the file, and the others wait for their turn.
        waiting = {symbol: io.StringIO() for symbol in list(datasets)[1:] if rows_file}
        started = {name: pool.submit(run, name, waiting.get(name, rows_file)) for name in datasets}
        cards = {}
        for symbol, future in started.items():
            cards[symbol] = future.result()
            if rows_file and symbol in waiting:
                with waiting[symbol] as text:
                    rows_file.write(text.getvalue())
    return cards


def _write_rows(file: TextIO, feed: Feed, rows: Sequence[Forecast]) -> None:
    for start in range(0, len(rows), CSV_ROWS):
        file.write(csv_text(feed, map(cells_of, rows[start : start + CSV_ROWS])).decode())


def scorecard(steps: Sequence[Step], cost: float, horizon: int = 1) -> dict[str, str]:
    """One horizon's scores as text, by their labels."""
    record = steps[-1].state.record
    risk = record.horizon_scores(horizon, live=False, recent=False)
    next_bar = record.scores(live=False, recent=False)
    decisions = [promotion.promoted for step in steps for promotion in step.promotions]
    if not (risk and risk.bars and next_bar):
        return {"Forecasts scored": "none: no forecast has met all its bars"}
    unscored = f" ({risk.unscored:,} more met a pause or a gap instead)" if risk.unscored else ""
    return {
        **({"Horizon": f"{horizon} bars"} if horizon > 1 else {}),
        "Forecasts scored": f"{risk.bars:,}{unscored}",
        **_risk_lines(risk),
        **(_next_bar_lines(next_bar, cost) if horizon == 1 else {}),
        "Models promoted": f"{sum(decisions):,} of {len(decisions):,}",
    }


def _risk_lines(scores: HorizonScores) -> dict[str, str]:
    def touched(side: str) -> str:
        rates = scores.touch_rates or {}
        names = sorted((n for n in rates if n.startswith(side)), key=TOUCH_RATES.__getitem__)
        found = ", ".join(f"{rates[name]:.1%}" for name in names)
        return f"{found} ({', '.join(f'{TOUCH_RATES[name]:.0%}' for name in names)} are right)"

    return {
        "Lows touched": touched("low"),
        "Highs touched": touched("high"),
        "Stop loss": _against("ATR", scores.stop_loss, scores.stop_loss_ratio),
        "Volatility loss": _against("ATR", scores.volatility_loss, scores.volatility_loss_ratio),
        "Coverage, q10 to q90": f"{_format(scores.coverage, '.1%')} (80% is right)",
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
