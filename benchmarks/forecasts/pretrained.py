"""Chronos-2, zero-shot. It is slow, so it forecasts a seeded sample of the scored bars."""

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.forecasts.cache import MEMORY
from benchmarks.forecasts.histories import first_scored
from nextbar_models import QUANTILES
from nextbar_models.compiled import Float64s

_MODEL = "amazon/chronos-2"
_SAMPLED_BARS, _CONTEXT_BARS = 400, 512


def chronos(returns: Float64s, heights: Float64s) -> tuple[Float64s, Float64s]:
    """Quantiles and median heights. Row i forecasts bar i + 1, and is NaN outside the sample."""
    count = len(returns) - 1
    scored = np.arange(max(first_scored(len(returns)), _CONTEXT_BARS) - 1, count)
    rows = np.random.default_rng(0).permutation(scored)[:_SAMPLED_BARS]
    both = np.array([returns, heights], np.float32)
    contexts = np.array([both[:, row + 1 - _CONTEXT_BARS : row + 1] for row in rows])
    predicted = _predict(_MODEL, contexts, QUANTILES)
    quantiles, medians = np.full((count, len(QUANTILES)), np.nan), np.full(count, np.nan)
    quantiles[rows] = np.sort(predicted[:, 0])
    medians[rows] = np.maximum(predicted[:, 1, QUANTILES.index(0.5)], 0)
    return quantiles, medians


@MEMORY.cache
def _predict(model: str, contexts: Float64s, levels: tuple[float, ...]) -> Float64s:
    """[contexts, 2, levels] Contexts must not learn from each other: some hold others' future."""
    torch: Any = import_module("torch")
    torch.set_num_threads(1)
    pipeline = _pipeline(model)
    with torch.autocast("cpu", torch.bfloat16):
        quantiles, _ = pipeline.predict_quantiles(
            contexts, 1, list(levels), batch_size=32, cross_learning=False
        )
    return np.asarray(torch.stack(quantiles)[:, :, 0].double().numpy())


@cache
def _pipeline(model: str) -> Any:
    return import_module("chronos").Chronos2Pipeline.from_pretrained(model)
