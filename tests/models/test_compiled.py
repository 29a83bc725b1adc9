import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import nextbar_models
from nextbar_models import SGD, Adam, Fast, Forecaster, LiteralFast, Perceptron, RProp
from tests.models.markets import HOURLY, market
from tests.models.recording import recorded


def python(code, folder, **environment):
    command, env = [sys.executable, "-B", "-c", code], os.environ | environment
    return subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, check=True).stdout


def results():
    log_returns = market(60)
    predictions = Forecaster(HOURLY).advance(log_returns, None)[:, 0]
    record = recorded(log_returns, predictions)
    found = [predictions["quantiles"], record.scores(live=True, recent=False).quantile_loss]
    inputs = np.random.default_rng(0).normal(size=(5, 3))
    for method in (SGD, Adam, RProp, Fast, LiteralFast):
        trainer = method(Perceptron((3, 40, 2)))
        trainer.learn(inputs, inputs[:, :2] / 4)
        found.append(trainer.predict(inputs))
    return found


def test_kernels_give_the_same_results_as_plain_python():
    code = (
        "import pickle, sys; from tests.models.test_compiled import results;"
        "pickle.dump(results(), sys.stdout.buffer)"
    )
    interpreted = pickle.loads(python(code, Path(__file__).parents[2], NUMBA_DISABLE_JIT="1"))
    for ours, compiled in zip(interpreted, results(), strict=True):
        np.testing.assert_allclose(ours, compiled, rtol=1e-3, atol=1e-5)


def test_a_cached_kernel_is_compiled_again_when_another_file_changes(tmp_path):
    package = tmp_path / "nextbar_models"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(nextbar_models.__file__).parent, package, ignore=ignore)
    code = "from nextbar_models.features.baseline import log_ratio; print(log_ratio(1.0, 1.0))"
    assert float(python(code, tmp_path)) == 0
    source = package / "compiled.py"
    source.write_text(source.read_text().replace("min(max(value, low), high)", "low"))
    assert float(python(code, tmp_path)) < -5
