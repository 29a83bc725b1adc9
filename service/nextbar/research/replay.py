"""Walks a history forward with the live engine, and summarises its scores."""

from collections.abc import Callable, Iterator, Sequence

from nextbar.engine import State, Step, advance, parallel_training
from nextbar.research.dataset import Dataset

CHUNK_BARS = 50_000  # rows are written as they come, so memory does not grow with the file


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
    with parallel_training() as start_training:
        for start in range(0, len(bars), CHUNK_BARS):
            chunk = bars[start : start + CHUNK_BARS]
            step = advance(
                state, chunk, dataset.reader, start_training, progress=progress, horizon=horizon
            )
            state = step.state
            yield step


def scorecard(steps: Sequence[Step], cost: float) -> dict[str, str]:
    """The scores as text, by their labels."""
    scores = steps[-1].state.record.scores(live=False, recent=False)
    decisions = [promotion.promoted for step in steps for promotion in step.promotions]
    if scores is None or not scores.bars:
        return {"Forecasts scored": "none: no forecast has met its bar"}
    unscored = (
        f" ({scores.unscored:,} more met a pause or a gap instead)" if scores.unscored else ""
    )
    signals = f"{scores.signals:,} at a cost of {cost * 1e4:g} bp"
    if scores.signal_return is not None:
        signals += f"; their log returns add up to {scores.signal_return:+.2%} after costs"
    return {
        "Forecasts scored": f"{scores.bars:,}{unscored}",
        "Quantile loss": _against_naive(scores.quantile_loss, scores.quantile_loss_ratio),
        "Height error": _against_naive(scores.height_error, scores.height_error_ratio),
        "Coverage, q10 to q90": f"{_format(scores.coverage, '.1%')} (80% is right)",
        "Brier score of p_up": f"{_format(scores.brier, '.4f')} (a coin gets 0.2500)",
        "Hit rate": (
            f"{_format(scores.hit_rate, '.1%')} (95% interval:"
            f" {_format(scores.hit_rate_low, '.1%')} to {_format(scores.hit_rate_high, '.1%')})"
        ),
        "Signals": signals,
        "Models promoted": f"{sum(decisions):,} of {len(decisions):,}",
    }


def _against_naive(error: float | None, ratio: float | None) -> str:
    return f"{_format(error, '.6f')} ({_format(ratio, '.3f')} of the naive forecast's)"


def _format(value: float | None, form: str) -> str:
    return "unknown" if value is None else format(value, form)
