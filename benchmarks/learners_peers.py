"""Mini-batch Adam on squared error, in nextbar and in the usual libraries.

Each contestant starts from the same float32 weights and sees the same shuffled batches.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from nextbar_models import Activation, Adam, Perceptron
from nextbar_models.compiled import Float32s, Integers

RATE = 0.003


@dataclass(frozen=True)
class Task:
    sizes: tuple[int, ...]
    batch: int
    inputs: Float32s
    targets: Float32s

    def network(self) -> Perceptron:
        return Perceptron(self.sizes, hidden=Activation.RELU)

    def layers(self) -> list[tuple[Float32s, Float32s]]:
        """The first weights and biases."""
        return [(matrix[:-1].copy(), matrix[-1].copy()) for matrix in self.network().matrices()]


@dataclass(frozen=True)
class Contestant:
    epoch: Callable[[Integers], object]
    """Presents the listed examples, and returns when the work is done."""
    predict: Callable[[Float32s], Any]


def nextbar(task: Task) -> Contestant:
    adam = Adam(task.network(), rate=RATE, batch=task.batch)
    return Contestant(lambda order: adam.learn(task.inputs, task.targets, order), adam.predict)


def jax_scan(task: Task) -> Contestant:
    import jax

    inputs, targets = jax.device_put((task.inputs, task.targets))
    weights = jax.device_put(task.layers())
    mean, square = (jax.tree.map(jax.numpy.zeros_like, weights) for _ in range(2))
    state = (weights, mean, square, jax.numpy.float32(0))

    def epoch(order: Integers) -> None:
        nonlocal state
        batches = order.astype(np.int32).reshape(-1, task.batch)
        state = _jax_epoch()(state, inputs, targets, batches)
        for array in jax.tree.leaves(state):
            array.block_until_ready()

    return Contestant(epoch, lambda x: _jax_forward(state[0], x))


def _jax_forward(weights: Any, signals: Any) -> Any:
    import jax

    for matrix, bias in weights[:-1]:
        signals = jax.nn.relu(signals @ matrix + bias)
    return signals @ weights[-1][0] + weights[-1][1]


@cache
def _jax_epoch() -> Any:
    """A whole epoch as one compiled scan, which reuses the state's memory."""
    import jax

    def loss(weights: Any, x: Any, t: Any) -> Any:
        return 0.5 * ((_jax_forward(weights, x) - t) ** 2).sum() / len(x)

    def step(state: Any, batch: Any) -> Any:
        weights, mean, square, steps = state
        slopes, steps = jax.grad(loss)(weights, *batch), steps + 1
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, slopes)
        square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, slopes)
        rate = RATE * jax.numpy.sqrt(1 - 0.999**steps) / (1 - 0.9**steps)
        weights = jax.tree.map(
            lambda w, m, v: w - rate * m / (jax.numpy.sqrt(v) + 1e-8), weights, mean, square
        )
        return (weights, mean, square, steps), None

    def epoch(state: Any, inputs: Any, targets: Any, batches: Any) -> Any:
        return jax.lax.scan(step, state, (inputs[batches], targets[batches]))[0]

    return jax.jit(epoch, donate_argnums=0)


def scikit_learn(task: Task) -> Contestant:
    from sklearn.neural_network import MLPRegressor  # type: ignore[import-untyped]

    class Seeded(MLPRegressor):  # type: ignore[misc]
        def _init_coef(self, *_: object) -> tuple[Float32s, Float32s]:
            return next(layers)

    layers = iter(task.layers())
    options = {"batch_size": task.batch, "learning_rate_init": RATE}
    model = Seeded(hidden_layer_sizes=task.sizes[1:-1], alpha=0, shuffle=False, **options)
    targets = task.targets.squeeze()
    return Contestant(
        lambda order: model.partial_fit(task.inputs[order], targets[order]), model.predict
    )


def pytorch(task: Task) -> Contestant:
    """Eager, with the fused optimiser, and batches sliced from one tensor instead of a loader."""
    torch: Any = import_module("torch")  # not a dependency, even for type checks
    torch.set_num_threads(1)
    model = torch.nn.Sequential()
    for matrix, bias in task.layers():
        linear = torch.nn.Linear(*matrix.shape)
        linear.load_state_dict({"weight": torch.tensor(matrix.T), "bias": torch.tensor(bias)})
        model.extend([linear, torch.nn.ReLU(inplace=True)])
    del model[-1]
    adam = torch.optim.Adam(model.parameters(), lr=RATE, fused=True)

    def epoch(order: Integers) -> None:
        inputs, targets = (torch.from_numpy(a[order]) for a in (task.inputs, task.targets))
        for x, t in zip(inputs.split(task.batch), targets.split(task.batch), strict=True):
            adam.zero_grad()
            torch.nn.functional.mse_loss(model(x), t).backward()  # Adam ignores the loss's scale
            adam.step()

    return Contestant(epoch, lambda x: model(torch.from_numpy(x)).detach().numpy())


def installed() -> tuple[dict[str, Callable[[Task], Contestant]], list[str]]:
    """The contestants that can run here, nextbar first, and the names of those that cannot."""
    peers = {
        "JAX": ("jax", jax_scan),
        "scikit-learn": ("sklearn", scikit_learn),
        "PyTorch": ("torch", pytorch),
    }
    found = {name: start for name, (module, start) in peers.items() if find_spec(module)}
    return {"nextbar": nextbar, **found}, [name for name in peers if name not in found]
