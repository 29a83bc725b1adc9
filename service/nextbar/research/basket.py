"""Loads a basket, and replays or evaluates it, for the commands and the library alike."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nextbar.errors import NextbarError
from nextbar.research.dataset import Dataset
from nextbar.research.evaluate import bars_to_replay, evaluate_basket
from nextbar.research.evaluation import Evaluation
from nextbar.research.history import What, notes_once
from nextbar.research.replay import replay_to_files
from nextbar.schema import FIELDS, TIMES, Forecast, cells_of
from nextbar.system.output import output_file, progress_bar

Basket = Mapping[str, What] | Sequence[What]

_KINDS = {int: np.int64, float: np.float64, bool: np.bool_, str: object}
_ROW = np.dtype([(name, _KINDS.get(field.kind, np.int64)) for name, field in FIELDS.items()])


def load_basket(
    whats: Basket, load: Callable[..., Dataset], label: str = "{0.symbol}"
) -> dict[str, Dataset]:
    """By the mapping's names, or else by each feed's `label`, numbered if two would share it."""
    if not whats:
        raise NextbarError("the basket is empty; give at least one series")
    with notes_once():
        if isinstance(whats, Mapping):
            return {name: load(what=what) for name, what in whats.items()}
        loaded = [load(what=what) for what in whats]
    names = [label.format(one.series.feed) for one in loaded]
    return {
        name if names.count(name) == 1 else f"{name} ({n})": one
        for n, (name, one) in enumerate(zip(names, loaded, strict=True), 1)
    }


def replay_basket(
    datasets: Mapping[str, Dataset], horizons: Sequence[int], **options: Any
) -> pd.DataFrame:
    """All the rows, by symbol, bar and horizon. `options` are those of `replay_to_files`."""
    parts: dict[str, list[np.ndarray]] = {symbol: [] for symbol in datasets}

    def take_rows(symbol: str, rows: list[Forecast]) -> None:
        parts[symbol].append(np.fromiter(map(cells_of, rows), _ROW, len(rows)))

    replay_to_files(datasets, horizons, take_rows=take_rows, evaluated=False, **options)
    counts = [sum(map(len, tables)) for tables in parts.values()]
    timeframes = [dataset.series.feed.timeframe.value for dataset in datasets.values()]
    columns: dict[str, Any] = {
        "symbol": pd.Index(datasets).repeat(counts),
        "timeframe": pd.Index(timeframes).repeat(counts),
    }
    for name in FIELDS:
        values = np.concatenate([table[name] for tables in parts.values() for table in tables])
        columns[name] = instants(values) if name in TIMES else values
    return pd.DataFrame(columns, copy=False)


def instants(seconds: Any) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(pd.to_datetime(seconds, unit="s", utc=True)).as_unit("us")


def run_evaluation(
    whats: Basket,
    load: Callable[..., Dataset],
    against: Mapping[str, Any] | None,
    *,
    horizon: int,
    retrain_every: int | None,
    report: Path | None,
    quiet_seconds: float = 0.0,
) -> Evaluation:
    """`load(what=, **options)` gives a dataset. `against` has the other side's options."""
    listed = whats.values() if isinstance(whats, Mapping) else whats
    with notes_once():
        datasets, others = load_basket(whats, load, "{0.symbol} {0.timeframe}"), None
        if against is not None:
            others = {
                name: load(what=what, **{**against, "timeframe": one.series.feed.timeframe})
                for what, (name, one) in zip(listed, datasets.items(), strict=True)
            }
    read = [path for one in (*datasets.values(), *(others or {}).values()) for path in one.files]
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
