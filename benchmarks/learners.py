"""The learners' speed on simulated examples: `python -m benchmarks.learners`.

Contestants take turns on one core, are charged CPU time, and keep their best round.
"""

import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice

import numpy as np
from llvmlite import binding  # type: ignore[import-untyped]
from threadpoolctl import threadpool_limits

from benchmarks.learners_peers import Contestant, Task, installed
from benchmarks.tables import print_table
from nextbar_models import SGD, Activation, Fast, LiteralFast, ModelConfig, Perceptron
from nextbar_models.compiled import Float32s
from nextbar_models.forecast.ensemble import new_member

_SHAPES = ((10, 16, 1), (16, 16, 2), (32, 32, 16, 1), (64, 128, 64, 1))
_EXAMPLES = (5_000, 50_000)
_EPOCHS = 8  # the loss to reach is ours after so many
_TOLERANCE = 1.02  # rounding alone parts equal runs by about this much
_ROUNDS = 3
_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    # XLA's YNNPACK products use AVX-512 whatever it is told, so oneDNN's take their place.
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2 --xla_cpu_experimental_ynn_fusion_type=",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}
"""Compilers read these as they are imported, so they need a process of their own."""


def main(arguments: Sequence[str]) -> None:
    contestants, absent = installed()
    default = (new_member(ModelConfig(step_seconds=3600)).sizes, 64)
    with _one_core():
        if "avx2" in arguments:
            held = {name: contestants[name] for name in ("nextbar", "JAX") if name in contestants}
            _time_adam("The same, compiled for AVX2", [default], held)
            return
        _time_iterations()
        title = "Adam on a ReLU network, to the same loss: milliseconds (against us, epochs)"
        _time_adam(title, [default, ((64, 128, 64, 1), 128)], contestants)
    for name in absent:
        print(f"{name} is not installed, so it was not measured.", flush=True)
    if binding.get_host_cpu_features().get("avx512f"):
        command = [sys.executable, "-m", "benchmarks.learners", "avx2"]
        subprocess.run(command, env=os.environ | _AVX2, check=True)


@contextmanager
def _one_core() -> Iterator[None]:
    """JAX has no thread limit, but sizes its pool by the cores that the process may use."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    if cores:
        os.sched_setaffinity(0, {max(cores)})
    try:
        with threadpool_limits(1):
            yield
    finally:
        if cores:
            os.sched_setaffinity(0, cores)


def _time_iterations() -> None:
    methods = (partial(SGD, rate=0.003), Fast, partial(LiteralFast, step=0.1))
    rows = []
    for sizes in _SHAPES:
        inputs, targets = _simulate(sizes, _EXAMPLES[0])
        trainers = [method(Perceptron(sizes, output=Activation.TANH)) for method in methods]
        rounds = [[_seconds(t.learn, inputs, targets) for t in trainers] for _ in range(20)]
        sgd, *forms = np.min(rounds, axis=0) / len(inputs) * 1e9
        cells = [f"{form:.0f} ({form / sgd:.2f}x)" for form in forms]
        rows.append([_name(sizes), f"{sgd:.0f}", *cells])
    title = "One iteration on a tanh network: nanoseconds (and against SGD)"
    print_table(title, ["Network", "SGD", "Fast", "LiteralFast"], rows)


def _time_adam(
    title: str,
    networks: Sequence[tuple[tuple[int, ...], int]],
    contestants: Mapping[str, Callable[[Task], Contestant]],
) -> None:
    rows = []
    for sizes, batch in networks:
        for count in _EXAMPLES:
            task = Task(sizes, batch, *_simulate(sizes, count))
            target_loss, results = _race(task, list(contestants.values()))
            cells = [_cell(seconds, epochs, results[0][0]) for seconds, epochs in results]
            rows.append([_name(sizes), str(batch), f"{count:,}", f"{target_loss:.4f}", *cells])
    print_table(title, ["Network", "Batch", "Examples", "Loss", *contestants], rows)


def _race(
    task: Task, starts: Sequence[Callable[[Task], Contestant]]
) -> tuple[float, list[tuple[float, int]]]:
    """The loss to reach, and each contestant's least seconds to it, with the epochs it took."""
    target_loss = _TOLERANCE * min(loss for _, loss in islice(_epochs(task, starts[0]), _EPOCHS))
    for start in starts:
        next(_epochs(task, start))  # compiles
    with threadpool_limits(1):  # now that every peer has loaded its BLAS
        rounds = [[_time_to(target_loss, task, start) for start in starts] for _ in range(_ROUNDS)]
    return target_loss, [min(results) for results in zip(*rounds, strict=True)]


def _time_to(
    target_loss: float, task: Task, start: Callable[[Task], Contestant]
) -> tuple[float, int]:
    total = 0.0
    for epochs, (seconds, loss) in enumerate(islice(_epochs(task, start), 3 * _EPOCHS), start=1):
        total += seconds
        if loss <= target_loss:
            return total, epochs
    return math.inf, 3 * _EPOCHS


def _epochs(task: Task, start: Callable[[Task], Contestant]) -> Iterator[tuple[float, float]]:
    """Each epoch's seconds and the loss after it. Only whole batches are presented."""
    contestant, random, count = start(task), np.random.default_rng(0), len(task.inputs)
    while True:
        order = random.permutation(count)[: count - count % task.batch]
        seconds = _seconds(contestant.epoch, order)
        outputs = np.reshape(contestant.predict(task.inputs), task.targets.shape)
        yield seconds, float(0.5 * ((outputs - task.targets) ** 2).sum() / count)


def _simulate(sizes: Sequence[int], count: int) -> tuple[Float32s, Float32s]:
    """Normal inputs, and a random network's noisy answers to them."""
    random = np.random.default_rng(1)
    inputs = random.standard_normal((count, sizes[0]), np.float32)
    answers = Perceptron((sizes[0], 8, sizes[-1]), seed=random).predict(inputs)
    return inputs, np.tanh(answers + 0.3 * random.standard_normal(answers.shape, np.float32))


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def _cell(seconds: float, epochs: int, ours: float) -> str:
    if math.isinf(seconds):
        return f"not reached in {epochs} epochs"
    return f"{seconds * 1e3:.1f} ({seconds / ours:.1f}x, {epochs})"


def _name(sizes: Sequence[int]) -> str:
    return "-".join(map(str, sizes))


if __name__ == "__main__":
    main(sys.argv[1:])
