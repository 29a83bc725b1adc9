"""Four training methods learn a chaotic series, and are scored on values they never saw."""

import numpy as np

from nextbar_models import SGD, Adam, Fast, Perceptron, RProp

series = np.cos(2.0 ** np.arange(1_000))  # each value is 2x² - 1 of the one before
inputs, targets = series[:-1], series[1:]
for method in (SGD, Adam, RProp, Fast):
    trainer = method(Perceptron((1, 12, 1)))
    trainer.fit(inputs[:800], targets[:800], iterations=400_000, target_error=1e-4)
    print(method.__name__, f"{trainer.error(inputs[800:], targets[800:]):.5f}")
