"""Compiles the learners into numba's cache: `python -m nextbar_models.precompile`.

They are about half of all the compiling, and numba compiles on one core. So a first start runs
this in a second process while it compiles the rest.
"""

import gc

import numpy as np

from nextbar_models.config import ModelConfig
from nextbar_models.features.baseline import SCALED_BAR
from nextbar_models.forecast.ensemble import new_member
from nextbar_models.forecast.online import OnlineModel
from nextbar_models.forecast.training import DistributionTrainer


def main() -> None:
    gc.disable()
    config = ModelConfig(step_seconds=3_600)
    network = new_member(config)
    inputs = np.zeros((1, network.sizes[0]), np.float32)
    OnlineModel(config).advance(inputs[:0], np.zeros(0, SCALED_BAR))
    trainer = DistributionTrainer(network, batch=1, decay=0.0, direction=True)
    trainer.learn(inputs, inputs, np.empty(0, np.int64), (0.0, 0.0))
    gc.freeze()  # or the exit, which the first process waits for, would collect it all


if __name__ == "__main__":
    main()
