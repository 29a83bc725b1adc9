"""The commands, on simulated bars, and on SPY_1d where the market data is at hand."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.neural_network import MLPRegressor

from benchmarks.forecasts.histories import BARS
from benchmarks.speed import released
from benchmarks.speed.measure import Line, command, format_seconds, time_line, timed
from nextbar.files import read_bars
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import Timeframe
from nextbar_models import ModelConfig, feature_count
from tests.support.market import as_frame


def csv_file(folder: Path, count: int, timeframe: Timeframe, seed: int = 8) -> Path:
    path = folder / f"{seed}-{count}_{timeframe}.csv"
    if not path.exists():
        frame = as_frame(simulated_bars(count, timeframe, seed=seed, start=0, volatility=0.001))
        frame.round(5).to_csv(path, index_label="time", date_format="%Y-%m-%dT%H:%M:%SZ")
    return path


def replay(folder: Path, scale: int) -> Iterator[Line]:
    count = 100_000 * scale
    file = csv_file(folder, count, Timeframe.M5)
    options = "--retrain-every", 10 * count, "--out", folder / "rows.csv"
    seconds = command("replay", file, *options, rounds=3 if scale == 1 else 1)
    ours, peer = seconds / count, _scikit_learn_a_bar()
    measured = f"{ours * 1e6:.1f} µs a bar against {peer * 1e6:.0f}: {peer / ours:.0f}x"
    yield Line(f"`replay` of {count:,} bars, backprop aside", measured)


def nightly_replay(folder: Path, scale: int) -> Iterator[Line]:
    if scale > 1:
        count = 2_000 * scale  # more than a training sees
        seconds = command("replay", csv_file(folder, count, Timeframe.H1))
        yield time_line(f"`replay` of {count:,} 1h bars, retraining nightly", seconds)
        return
    file, name = BARS / "SPY_1d.csv.gz", "SPY_1d"
    if not file.exists():
        file, name = csv_file(folder, 5_000, Timeframe.D1), "5,000 simulated 1d bars"
    old = released.variables(folder)
    command("replay", csv_file(folder, 400, Timeframe.D1), rounds=1, **old)  # compiles
    ours, theirs = command("replay", file), command("replay", file, rounds=1, **old)
    yield released.comparison(f"`replay` of {name}, retraining nightly", ours, theirs)


def evaluating(folder: Path, scale: int) -> Iterator[Line]:
    files = [csv_file(folder, 5_000, Timeframe.H1, seed) for seed in range(min(10 * scale, 30))]
    before = os.times()
    seconds = command("evaluate", *files, "--horizon", 20)
    after = os.times()
    busy = after.children_user + after.children_system
    busy -= before.children_user + before.children_system
    measured = f"{format_seconds(seconds)}, and {format_seconds(busy)} of processor time"
    yield Line(f"`evaluate` of {len(files)} series of 5,000 bars", measured)


def reading(folder: Path, scale: int) -> Iterator[Line]:
    count = 1_000_000 * scale // (2 if scale > 1 else 1)  # ten million would pass the size limit
    file = csv_file(folder, count, Timeframe.M1)
    ours = timed(lambda: read_bars(file), 3)
    peer = timed(lambda: pd.read_csv(file, parse_dates=["time"]), 3)
    measured = (
        f"{format_seconds(ours)} against {format_seconds(peer)}: {ours / peer:.2f} of pandas' time"
    )
    yield Line(f"Reading a CSV of {count:,} bars", measured)


def starting(folder: Path, scale: int) -> Iterator[Line]:
    file = csv_file(folder, 5_000 * scale, Timeframe.H1)
    command("check", file)
    yield time_line(f"`check` on {5_000 * scale:,} bars", command("check", file, rounds=5))
    if scale == 1:
        yield time_line("`--help`", command("--help", rounds=9))
        short, work = csv_file(folder, 400, Timeframe.D1), "A first `replay`, which compiles"
        arguments = "replay", short, "--retrain-every", 10_000
        ours = command(*arguments, NUMBA_CACHE_DIR=str(folder / "kernels"))
        old = released.variables(folder) | {"NUMBA_CACHE_DIR": str(folder / "released-kernels")}
        theirs = command(*arguments, rounds=1, **old)
        yield released.comparison(work, ours, theirs)


def _scikit_learn_a_bar() -> float:
    config = ModelConfig(Timeframe.M5.seconds)
    shape = 2_000, 1, feature_count(config)
    inputs = np.random.default_rng(0).standard_normal(shape, np.float32)
    model = MLPRegressor(hidden_layer_sizes=config.hidden, activation="tanh")
    model.partial_fit(inputs[0], inputs[0, :, 0])

    def walk() -> None:
        for example in inputs:
            model.predict(example)
            model.partial_fit(example, example[:, 0])

    return timed(walk, 3) / len(inputs)
