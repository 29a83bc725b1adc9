"""Walks a history forward with the live engine."""

from collections.abc import Callable, Iterator

from nextbar.engine import State, Step, advance, parallel_training
from nextbar.research.dataset import Dataset

CHUNK_BARS = 50_000  # rows are written as they come, so memory does not grow with the file


def replay(
    dataset: Dataset,
    live_from: int | None = None,
    progress: Callable[[int], None] = lambda bars: None,
) -> Iterator[Step]:
    """Bars that closed before `live_from` count as history, and are retrained on sparsely."""
    series, bars = dataset.series, dataset.bars
    state = State.new(series, int(bars.time[0]) if live_from is None else live_from)
    with parallel_training() as start_training:
        for start in range(0, len(bars), CHUNK_BARS):
            chunk = bars[start : start + CHUNK_BARS]
            step = advance(state, chunk, dataset.reader, start_training, progress=progress)
            state = step.state
            yield step
