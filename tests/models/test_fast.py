import numpy as np
import pytest
from scipy.stats import kstest

from nextbar_models import Activation, Fast, Perceptron
from nextbar_models.fast import DRAWS, SIGNALS, SUMS, correct, draw
from nextbar_models.network import forward


@pytest.mark.parametrize("hidden", [(), (7,), (7, 5), (7, 5, 6), (7, 5, 6, 4)])
@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("activation", [Activation.TANH, Activation.SIGMOID, Activation.LINEAR])
def test_one_full_step_reproduces_its_example(hidden, outputs, activation):
    random = np.random.default_rng(0)
    network = Perceptron((4, *hidden, outputs), hidden=activation, output=activation, beta=0.8)
    trainer = Fast(network, step=1.0)
    for _ in range(5):
        inputs, targets = random.normal(size=(1, 4)), random.uniform(0.1, 0.9, (1, outputs))
        before = [matrix.copy() for matrix in network.matrices()]
        trainer.learn(inputs, targets)
        assert trainer.predict(inputs) == pytest.approx(targets, abs=1e-4)
        assert all((old != new).any() for old, new in zip(before, network.matrices(), strict=True))


def test_one_update_matches_arithmetic_on_paper():
    # x = 2 gives a hidden signal of 1 and an output of 1; the target 3.2 leaves Δ = 2.2.
    # The signal delivers 1/2 * 2.2 / (1 + 0.1) = 1 of it, and becomes 2.
    # Output weights: 1.2 is left; r·y = (2, 0.8) and Σ r·y² = 4.8, so they gain (0.5, 0.2).
    # Hidden weights: Δ = 1; r·y = (1, 0.5) and Σ r·y² = 2.5, so they gain (0.4, 0.2).
    network = Perceptron((1, 1, 1), hidden=Activation.LINEAR)
    network.weights[:] = [0.5, 0, 1, 0]
    layers, weights, scratch = network.layers, network.weights, network.buffer(4).reshape(4, -1)
    forward(layers, weights, np.float32([2]), scratch[SUMS], scratch[SIGNALS])
    scratch[DRAWS] = [0.5, 0.5, 1, 0.8, 0.5, 0.5]
    correct(layers, weights, np.float32([3.2]), 1.0, scratch, weights)
    assert weights == pytest.approx([0.9, 0.2, 1.5, 0.2])


def test_a_batch_of_opposite_errors_cancels_out():
    network = Perceptron((1, 1))
    Fast(network, step=1.0, batch=2).learn([0, 0], [1, -1])
    assert network.predict([0]) == pytest.approx(0, abs=1e-6)


def test_draws_are_uniform_and_unrelated():
    draws = np.empty((2_000, 30), np.float32)
    for iteration, row in enumerate(draws):
        draw(7, iteration, row)
    assert 0 < draws.min() < draws.max() <= 1
    assert kstest(draws.ravel(), "uniform").pvalue > 0.01
    assert np.abs(np.corrcoef(draws.T) - np.eye(30)).max() < 0.1
