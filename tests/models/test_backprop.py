import numpy as np
import pytest
from scipy.special import expit, softmax

from nextbar_models import SGD, Activation, Adam, Loss, Perceptron, RProp
from nextbar_models.nn.backprop import Workspace, find_gradient

BETA = 0.7
LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9)
FORMULAS = {
    Activation.LINEAR: lambda s: s,
    Activation.TANH: lambda s: np.tanh(BETA * s),
    Activation.SIGMOID: expit,
    Activation.RELU: lambda s: np.maximum(s, 0),
    Activation.SOFTMAX: lambda s: softmax(s, axis=1),
}
ENDINGS = [
    *((output, Loss.SQUARED) for output in Activation),
    (Activation.SOFTMAX, Loss.CROSS_ENTROPY),
    (Activation.SIGMOID, Loss.CROSS_ENTROPY),
    (Activation.LINEAR, Loss.QUANTILE),
]


@pytest.mark.parametrize("activation", Activation)
def test_a_layer_computes_its_formula(activation):
    network = Perceptron((6, 9), output=activation, beta=BETA)
    network.matrices()[0][-1] = 0.3
    inputs = np.random.default_rng(0).normal(size=(200, 6)) * np.geomspace(0.01, 30, 200)[:, None]
    expected = FORMULAS[activation](inputs @ network.matrices()[0][:-1] + 0.3)
    assert network.predict(inputs) == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize("hidden", Activation)
@pytest.mark.parametrize(("output", "loss"), ENDINGS)
def test_gradients_match_finite_differences(hidden, output, loss):
    random = np.random.default_rng(3)
    network = Perceptron((3, 4, 3, 5), hidden=hidden, output=output, beta=BETA)
    network.weights[:] = random.normal(0, 0.6, len(network.weights))
    inputs = random.normal(size=(3, 3)).astype(np.float32)
    columns = 1 if loss is Loss.QUANTILE else 5
    targets = random.dirichlet(np.ones(5), 3)[:, :columns].astype(np.float32)
    trainer = SGD(network, rate=1.0, loss=loss, levels=LEVELS)
    start = network.weights.copy()

    def error_at(weights):
        network.weights[:] = weights
        return trainer.error(inputs, targets)

    shifts = 1e-3 * np.eye(len(start))
    measured = [(error_at(start + shift) - error_at(start - shift)) / 2e-3 for shift in shifts]

    work, levels = Workspace.of(network, 3), np.float32(LEVELS)
    find_gradient(network.layers, start, int(loss), levels, inputs, targets, np.arange(3), work)
    assert work.gradient / 3 == pytest.approx(measured, rel=0.01, abs=1e-3)

    steps = []
    for example in range(3):
        network.weights[:] = start
        trainer.learn(inputs, targets, [example])
        steps.append(start - network.weights)
    assert np.mean(steps, axis=0) == pytest.approx(measured, rel=0.01, abs=1e-3)


def test_one_sgd_update_matches_arithmetic_on_paper():
    # Both sums are 0, so both signals are 1/2 and both slopes 1/4.
    # Output: δ = (1/2 - 1) / 4 = -1/8. Hidden: δ = 2 * (-1/8) / 4 = -1/16.
    network = Perceptron((1, 1, 1), hidden=Activation.SIGMOID, output=Activation.SIGMOID)
    network.weights[:] = [0.5, -1, 2, -1]
    SGD(network, rate=0.8).learn([2], [1])
    assert network.weights == pytest.approx([0.5 + 0.1, -1 + 0.05, 2 + 0.05, -1 + 0.1])


def test_two_adam_updates_match_arithmetic_on_paper():
    # The first step is the rate, against the gradient (2, 1), after decay by 1 - 0.1 * 0.5.
    network = Perceptron((1, 1))
    network.weights[:] = [1, 0]
    adam = Adam(network, rate=0.1, batch=1, decay=0.5)
    adam.learn([2], [1])
    assert network.weights == pytest.approx([0.85, -0.1])
    # The bias's gradient is now 0.6: m = 0.15 / 0.19, v = 0.001359 / 0.001999, step 0.095749.
    adam.learn([2], [1])
    assert network.weights == pytest.approx([0.8075 - 0.095749, -0.095 - 0.095749], abs=1e-5)


def test_rprop_updates_match_arithmetic_on_paper():
    # The bias heads for 0.25, the mean target, by steps of 0.1, 0.12 and 0.144. Having
    # overshot, it sits out a pass, and comes back by half of the last step.
    network = Perceptron((1, 1))
    rprop, biases = RProp(network, rate=0.1), []
    for example in [0, 1] * 5:
        rprop.learn([0, 0], [-1, 1.5], [example])
        biases.append(network.weights[1])
    assert biases[1::2] == pytest.approx([0.1, 0.22, 0.364, 0.364, 0.292])
    assert biases[::2] == [0, *biases[1:-1:2]]


def test_the_quantile_loss_finds_the_quantiles():
    targets = np.random.default_rng(0).uniform(size=4_000)
    adam = Adam(Perceptron((1, 5)), loss=Loss.QUANTILE, levels=LEVELS)
    adam.fit(np.zeros(4_000), targets, iterations=40_000)
    assert adam.predict([0])[0] == pytest.approx(LEVELS, abs=0.03)


def test_softmax_with_cross_entropy_tells_quadrants_apart():
    points = np.random.default_rng(0).normal(size=(1_000, 2))
    quadrant = (points > 0) @ [1, 2]
    network = Perceptron((2, 8, 4), hidden=Activation.RELU, output=Activation.SOFTMAX)
    SGD(network, loss=Loss.CROSS_ENTROPY).fit(points, np.eye(4)[quadrant], iterations=20_000)
    assert np.mean(network.predict(points).argmax(axis=1) == quadrant) > 0.97
