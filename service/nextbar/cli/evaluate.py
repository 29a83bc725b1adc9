"""`nextbar evaluate`: loads the basket, writes the report, and prints the result."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

from nextbar.cli.output import output_file, progress_bar
from nextbar.research.dataset import Dataset
from nextbar.research.evaluate import bars_to_replay, evaluate_basket


def run_evaluation(
    whats: Sequence[str],
    load: Callable[..., Dataset],
    against: Path | None,
    *,
    horizon: int,
    retrain_every: int | None,
    report: Path | None,
    as_json: bool,
) -> None:
    """`load` gives a dataset under the command's options, or under those that it is passed."""
    loaded = {what: load(what=what) for what in dict.fromkeys(whats)}
    labels = [f"{one.series.feed.symbol} {one.series.feed.timeframe}" for one in loaded.values()]
    names = dict(zip(loaded, labels if len(set(labels)) == len(labels) else loaded, strict=True))
    datasets, others = {names[what]: one for what, one in loaded.items()}, None
    if against:
        others = {
            names[what]: load(what=what, config=against, timeframe=one.series.feed.timeframe)
            for what, one in loaded.items()
        }
    read = [path for one in (*datasets.values(), *(others or {}).values()) for path in one.files]
    with (
        output_file(report, [*read, *filter(None, [against])]) if report else nullcontext() as file,
        progress_bar("evaluating", bars_to_replay(datasets, others), "bars") as progress,
    ):
        result = evaluate_basket(
            datasets, others, horizon=horizon, retrain_every=retrain_every, progress=progress
        )
        if file:
            file.write(result.to_html())
    print(result.to_json() if as_json else result)
