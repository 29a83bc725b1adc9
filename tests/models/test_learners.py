"""Checks that every training method must pass."""

import doctest
import runpy
from pathlib import Path

import numpy as np
import pytest

import nextbar_models
from nextbar_models import SGD, Activation, Adam, Fast, LiteralFast, Loss, Perceptron, RProp

METHODS = {
    "sgd": lambda network: SGD(network, rate=0.1),
    "adam": lambda network: Adam(network, rate=0.01, batch=4),
    "fast": lambda network: Fast(network, step=0.3),
    "fast in batches": lambda network: Fast(network, step=0.5, batch=3),
    "literal": lambda network: LiteralFast(network, step=0.5),
    "rprop": RProp,
}
XOR = [[-1, -1], [-1, 1], [1, -1], [1, 1]], [-0.8, 0.8, 0.8, -0.8]


@pytest.fixture(params=METHODS)
def method(request):
    return METHODS[request.param]


def test_learns_xor(method):
    misses = []
    for seed in range(15):
        trainer = method(Perceptron((2, 8, 1), output=Activation.TANH, seed=seed))
        trainer.fit(*XOR, iterations=20_000, target_error=1e-4, check_every=100)
        misses.append(np.abs(trainer.predict(XOR[0])[:, 0] - XOR[1]).max())
    summary = np.median if isinstance(trainer, LiteralFast) else max  # its leaps can lose the way
    assert summary(misses) < 0.05


@pytest.mark.parametrize("name", METHODS)
def test_forecasts_a_chaotic_series_beyond_what_it_learned(name):
    series = [0.3]
    for _ in range(1_200):
        series.append(1 - 1.9 * series[-1] ** 2)
    inputs, targets = np.array(series[:-1]), np.array(series[1:])
    goal = 0.005 if name == "literal" else 0.002  # it overshoots, and some starts never settle
    errors = []
    for seed in range(9):
        trainer = METHODS[name](Perceptron((1, 12, 1), seed=seed))
        seen = inputs[:1_000], targets[:1_000]
        trainer.fit(*seen, iterations=300_000, target_error=goal, check_every=200)
        errors.append(trainer.error(inputs[1_000:], targets[1_000:]))
    assert np.median(errors) < 1.5 * goal < 0.02 * targets.var()


def test_stops_at_the_target_error_or_else_at_the_budget(method):
    trainer = method(Perceptron((2, 8, 1)))
    errors = trainer.fit(*XOR, iterations=50_000, target_error=0.01, check_every=20)
    assert errors[-1] <= 0.01 < min(errors[:-1], default=1)
    assert trainer.iterations == 20 * len(errors) < 50_000

    trainer = method(Perceptron((2, 8, 1)))
    assert len(trainer.fit(*XOR, iterations=10, target_error=-1)) == 3
    assert trainer.iterations == 10


def test_measures_the_error_on_the_validation_set(method):
    trainer, validation = method(Perceptron((2, 8, 1))), ([[0, 0]], [5.0])
    errors = trainer.fit(*XOR, iterations=8, validation=validation)
    assert errors[-1] == pytest.approx(0.5 * (trainer.predict([[0, 0]])[0, 0] - 5) ** 2)


def test_the_same_seed_gives_the_same_weights(method):
    def weights(seed):
        trainer = method(Perceptron((2, 5, 3, 1), seed=seed))
        trainer.fit(*XOR, iterations=100)
        return trainer.network.weights.tobytes()

    assert weights(1) == weights(1) != weights(2)


def test_how_the_calls_are_cut_changes_nothing(method):
    inputs, targets = np.random.default_rng(0).uniform(-1, 1, (2, 30, 2))
    order = np.arange(120) % 30
    whole, cut = (method(Perceptron((2, 5, 2))) for _ in range(2))
    start = whole.network.weights.copy()
    whole.learn(inputs, targets, order)
    for part in np.split(order, 30):
        cut.learn(inputs, targets, part)
    assert cut.iterations == whole.iterations == 120
    assert cut.network.weights == pytest.approx(whole.network.weights, abs=1e-6)
    assert cut.network.weights != pytest.approx(start, abs=1e-3)


def test_measures_the_error_over_the_training_set_after_each_example(method):
    trainer = method(Perceptron((2, 8, 1)))
    errors = trainer.fit(*XOR, iterations=9, check_every=1)
    assert len(errors) == 9
    assert 4 * errors[-1] == pytest.approx(sum((trainer.predict(XOR[0])[:, 0] - XOR[1]) ** 2) / 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 2, 3]], [1]), "inputs must have the shape"),
        (([[1, 2]], [[1, 2]]), "targets must have the shape"),
        (([[1, 2]], [1, 2]), "1 inputs and 2 targets"),
        (([[1, 2]], [1], [1]), "indices from 0 to 0"),
        (([[1, np.nan]], [1]), "finite"),
    ],
)
def test_refuses_examples_that_do_not_fit(method, arguments, message):
    with pytest.raises(ValueError, match=message):
        method(Perceptron((2, 3, 1))).learn(*arguments)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Perceptron((3,)), "two or more"),
        (lambda: SGD(Perceptron((2, 2)), loss=Loss.CROSS_ENTROPY), "sigmoid or softmax"),
        (lambda: Adam(Perceptron((2, 2)), loss=Loss.QUANTILE, levels=[0.5]), "2 levels"),
        (lambda: Fast(Perceptron((2, 2), output=Activation.RELU)), "tanh, sigmoid or linear"),
        (lambda: LiteralFast(Perceptron((2, 2, 2), hidden=Activation.RELU)), "linear hidden"),
        (lambda: LiteralFast(Perceptron((2, 2)), batch=0), "at least 1"),
        (lambda: SGD(Perceptron((2, 1))).fit(*XOR, iterations=9, check_every=0), "at least 1"),
    ],
)
def test_refuses_parts_that_do_not_go_together(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_the_example_in_the_package_docstring_runs():
    result = doctest.testmod(nextbar_models)
    assert result.attempted
    assert not result.failed


def test_the_ten_line_example_learns_its_series(capsys):
    example = Path(__file__).parents[2] / "examples" / "learners.py"
    runpy.run_path(str(example))
    errors = dict(line.split() for line in capsys.readouterr().out.splitlines())
    assert list(errors) == ["SGD", "Adam", "RProp", "Fast"]
    assert max(map(float, errors.values())) < 0.002
    assert len([line for line in example.read_text().splitlines() if line]) <= 10
