import os

import numpy as np
import pytest
from scipy.stats import kstest

from nextbar_models import Activation, Fast, LiteralFast, Perceptron
from nextbar_models.nn import fast_literal
from nextbar_models.nn.fast import DRAWS, SIGNALS, SUMS, correct, draw
from nextbar_models.nn.network import forward


@pytest.fixture(params=[Fast, LiteralFast])
def form(request):
    return request.param


@pytest.mark.parametrize("hidden", [(), (7,), (7, 5), (7, 5, 6), (7, 5, 6, 4)])
@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("activation", [Activation.TANH, Activation.SIGMOID, Activation.LINEAR])
def test_one_full_step_reproduces_its_example(form, hidden, outputs, activation):
    random = np.random.default_rng(0)
    sizes = (4, *hidden, outputs)
    moved = []
    for seed in range(10):
        network = Perceptron(sizes, hidden=activation, output=activation, beta=0.8, seed=seed)
        trainer = form(network, step=1.0, seed=seed)
        inputs, targets = random.normal(size=(1, 4)), random.uniform(0.1, 0.9, (1, outputs))
        before = network.matrices()[0].copy()
        trainer.learn(inputs, targets)
        assert trainer.predict(inputs) == pytest.approx(targets, abs=1e-4)
        moved.append((before != network.matrices()[0]).any())
    assert np.mean(moved) >= (1 if form is Fast else 0.1)  # the change reaches the first layer


def test_wide_layers_move_one_group_at_a_time_and_still_reproduce_the_example():
    random = np.random.default_rng(0)
    network = Perceptron((4, 70, 45, 40))
    trainer, groups = Fast(network, step=1.0), set()
    for _ in range(30):
        inputs, targets = random.normal(size=(1, 4)), random.normal(0, 0.3, (1, 40))
        before = network.matrices()[0].copy()
        trainer.learn(inputs, targets)
        assert trainer.predict(inputs) == pytest.approx(targets, abs=1e-4)
        moved = np.flatnonzero((before != network.matrices()[0]).any(axis=0))
        groups.add((moved[0], moved[-1]))
    assert groups == {(0, 31), (32, 63), (64, 69)}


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
    correct(layers, weights, np.float32([3.2]), 1.0, scratch, scratch[DRAWS], weights)
    assert weights == pytest.approx([0.9, 0.2, 1.5, 0.2])


def test_one_literal_update_matches_arithmetic_on_paper():
    # x = 2 gives a hidden signal of 1 and outputs (1, 2); the targets (5, 6) leave Δ = (4, 4).
    # The hidden neuron's shares are (1/2, 1/4): it must deliver (1 + 2, 2 + 1), and the biases
    # (2, 3). Its first weight takes 0.7 of 2 and becomes 2.4, so y' = 3 / 2.4 = 1.25, and the
    # second weight is 3 / 1.25. The hidden Δ = 0.25 is split 4 to 1: 0.2 / x, and 0.05.
    network = Perceptron((1, 1, 2), hidden=Activation.LINEAR)
    network.weights[:] = [0.5, 0, 1, 2, 0, 0]
    layers, weights, scratch = network.layers, network.weights, network.buffer(4).reshape(4, -1)
    forward(layers, weights, np.float32([2]), scratch[SUMS], scratch[SIGNALS])
    draws = np.float32([0.8, 0.2, 0.7, 0.1, 0.7, 0.3] + [0.7] * network.units)
    fast_literal.correct(layers, weights, np.float32([5, 6]), 1.0, scratch, draws, weights)
    assert weights == pytest.approx([0.6, 0.05, 2.4, 2.4, 2, 3])


def test_inputs_of_zero_get_no_share(form):
    trainer = form(Perceptron((3, 4, 1)), step=1.0)
    for inputs in ([[0, 0, 0]], [[0, 1, 0]]):
        trainer.learn(inputs, [0.5])
        assert trainer.predict(inputs) == pytest.approx(0.5, abs=1e-4)


def test_entropy_takes_every_share_from_the_operating_system(form, monkeypatch):
    inputs, targets = np.random.default_rng(0).uniform(-0.9, 0.9, (2, 20, 2))

    def weights(seed):
        trainer = form(Perceptron((2, 4, 2)), step=1.0, seed=seed, entropy=True)
        trainer.learn(inputs, targets)
        return trainer.network.weights.tobytes()

    assert weights(1) != weights(1)
    asked = []
    stream = np.random.default_rng(0).bytes(10_000)
    monkeypatch.setattr(os, "urandom", lambda size: asked.append(size) or stream[:size])
    assert weights(1) == weights(2)
    assert asked[0] >= 20 * 8 * 4  # four bytes for each of eight senders, for each example


def test_a_batch_of_opposite_errors_cancels_out(form):
    network = Perceptron((1, 1))
    form(network, step=1.0, batch=2).learn([0, 0], [1, -1])
    assert network.predict([0]) == pytest.approx(0, abs=1e-6)


def test_draws_are_uniform_and_unrelated():
    draws = np.empty((2_000, 30), np.float32)
    for iteration, row in enumerate(draws):
        draw(7, iteration, row)
    assert 0 < draws.min() < draws.max() <= 1
    assert kstest(draws.ravel(), "uniform").pvalue > 0.01
    assert np.abs(np.corrcoef(draws.T) - np.eye(30)).max() < 0.1
