"""The verbs that every training method shares. A new method implements `_present`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from nextbar_models.compiled import Float32s, Integers, vector_kernel
from nextbar_models.nn.losses import Loss, mean_loss, target_columns
from nextbar_models.nn.network import Perceptron, table


class Trainer(ABC):
    """A method that trains a network in place. Inputs and targets are [examples, columns]."""

    def __init__(
        self,
        network: Perceptron,
        loss: Loss = Loss.SQUARED,
        levels: Sequence[float] = (),
        seed: int | np.random.Generator = 0,
    ) -> None:
        self.network = network
        self.loss = loss
        self.iterations = 0
        """How many examples have been presented."""
        self._columns = target_columns(loss, network, levels)
        self._levels = np.array(levels, np.float32)
        self._random = np.random.default_rng(seed)

    def learn(self, inputs: ArrayLike, targets: ArrayLike, order: ArrayLike | None = None) -> None:
        """Present each example once, or those that `order` lists by index."""
        self.presenter(inputs, targets)(order)

    def presenter(
        self, inputs: ArrayLike, targets: ArrayLike
    ) -> Callable[[ArrayLike | None], None]:
        """`learn` as a function of the order, so that many epochs check the examples once."""
        x, t = self._examples(inputs, targets)

        def present(order: ArrayLike | None) -> None:
            indices = np.arange(len(x)) if order is None else np.array(order, np.int64, ndmin=1)
            if len(indices) and indices.view(np.uint64).max() >= len(x):  # a negative one is huge
                raise ValueError(f"order must hold indices from 0 to {len(x) - 1}")
            self._advance(x, t, indices)

        return present

    def fit(
        self,
        inputs: ArrayLike,
        targets: ArrayLike,
        *,
        iterations: int,
        target_error: float = 0.0,
        validation: tuple[ArrayLike, ArrayLike] | None = None,
        check_every: int | None = None,
    ) -> list[float]:
        """Present shuffled examples until `iterations` are spent or `target_error` is reached.

        Returns the error after every `check_every` examples (by default, every pass), measured
        on `validation` or else on the training set.
        """
        x, t = self._examples(inputs, targets)
        judged = (x, t) if validation is None else self._examples(*validation)
        stride = len(x) if check_every is None else check_every
        if stride < 1:
            raise ValueError(f"check_every must be at least 1, not {check_every}")
        waiting = np.empty(0, np.int64)
        errors: list[float] = []
        for done in range(0, iterations, stride):
            count = min(stride, iterations - done)
            if len(waiting) < count:
                passes = range(len(waiting), count, len(x))
                shuffled = [self._random.permutation(len(x)) for _ in passes]
                waiting = np.concatenate([waiting, *shuffled])
            self._advance(x, t, waiting[:count])
            waiting = waiting[count:]
            errors.append(self.error(*judged))
            if errors[-1] <= target_error:
                break
        return errors

    def predict(self, inputs: ArrayLike) -> Float32s:
        return self.network.predict(inputs)

    def error(self, inputs: ArrayLike, targets: ArrayLike) -> float:
        """The loss summed over the examples, and divided by their number."""
        x, t = self._examples(inputs, targets)
        return mean_loss(int(self.loss), self._levels, int(self.network.output), self.predict(x), t)

    @abstractmethod
    def _present(self, inputs: Float32s, targets: Float32s, order: Integers) -> None:
        """Learn from the listed examples, all of which have been checked."""

    def _advance(self, inputs: Float32s, targets: Float32s, order: Integers) -> None:
        self._present(inputs, targets, order)
        self.iterations += len(order)

    def _examples(self, inputs: ArrayLike, targets: ArrayLike) -> tuple[Float32s, Float32s]:
        x = table(inputs, self.network.sizes[0], "inputs")
        t = table(targets, self._columns, "targets")
        if len(x) != len(t) or not len(x):
            raise ValueError(f"got {len(x)} inputs and {len(t)} targets; need as many, and some")
        if not (_all_finite(x.ravel()) and _all_finite(t.ravel())):
            raise ValueError("inputs and targets must be finite")
        return x, t


@vector_kernel
def _all_finite(values: Float32s) -> bool:
    """NumPy's own test would write a whole array of answers, at every epoch."""
    total = np.float32(0)
    for i in range(len(values)):
        total += values[i] - values[i]  # NaN for an infinity too
    return bool(total == 0)
