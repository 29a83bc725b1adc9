"""Loads a basket, evaluates it and writes its report, for the command and the library alike."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from nextbar.errors import NextbarError
from nextbar.research.dataset import Dataset
from nextbar.research.evaluate import bars_to_replay, evaluate_basket
from nextbar.research.evaluation import Evaluation
from nextbar.research.history import What, notes_once
from nextbar.system.output import output_file, progress_bar


def run_evaluation(
    whats: Mapping[str, What] | Sequence[What],
    load: Callable[..., Dataset],
    against: Mapping[str, Any] | None,
    *,
    horizon: int,
    retrain_every: int | None,
    report: Path | None,
    quiet_seconds: float = 0.0,
) -> Evaluation:
    """`load(what=, **options)` gives a dataset. `against` has the other side's options."""
    if not whats:
        raise NextbarError("the basket is empty; give at least one series")
    listed = list(whats.values() if isinstance(whats, Mapping) else whats)
    with notes_once():
        loaded = [load(what=what) for what in listed]
        names = list(whats) if isinstance(whats, Mapping) else _names(loaded)
        datasets, others = dict(zip(names, loaded, strict=True)), None
        if against is not None:
            others = {
                name: load(what=what, **{**against, "timeframe": one.series.feed.timeframe})
                for name, what, one in zip(names, listed, loaded, strict=True)
            }
    read = [path for one in (*loaded, *(others or {}).values()) for path in one.files]
    read += [Path(against["config"])] if against and against.get("config") else []
    with (
        output_file(report, read) if report else nullcontext() as file,
        progress_bar("evaluating", bars_to_replay(datasets, others), "bars", quiet_seconds) as bar,
    ):
        result = evaluate_basket(
            datasets, others, horizon=horizon, retrain_every=retrain_every, progress=bar
        )
        if file:
            file.write(result.to_html())
    return result


def _names(datasets: Sequence[Dataset]) -> list[str]:
    """Symbol and timeframe, numbered if two series would share them."""
    names = [f"{one.series.feed.symbol} {one.series.feed.timeframe}" for one in datasets]
    return [name if names.count(name) == 1 else f"{name} ({n})" for n, name in enumerate(names, 1)]
