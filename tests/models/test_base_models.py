"""No base model has seen a bar that it forecasts."""

from dataclasses import replace
from importlib import resources

import numpy as np
import pytest

from nextbar.bars import VOLUME, Bars
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import DAY, Timeframe
from nextbar_models import Forecaster, ModelConfig, base_models
from nextbar_models.config import BASE_LADDER
from nextbar_models.forecast import base
from pretraining import corpus, simulated, training
from pretraining.examples import SIMULATED, History, examples_of, joined
from tests.models.markets import market
from tests.support.clock import at
from tests.support.shared import needs_data

CUTOFF = at("2021-01-01T00:00Z")


def test_the_shipped_models_take_less_than_a_megabyte():
    shipped = resources.files("nextbar_models.forecast") / base.FILE
    assert len(shipped.read_bytes()) < 1_000_000


def test_a_bar_is_given_the_newest_model_that_had_closed_when_it_opened():
    models = base_models()
    names = [f"base-{year}" for year in models.years]
    ends = [at(f"{year + 1}-01-01T00:00Z") for year in models.years]
    assert (models.closed_by <= ends).all()
    assert (np.diff(models.closed_by) > 0).all()
    assert models.names(models.closed_by) == models.names(models.closed_by + 1) == names
    assert models.names(models.closed_by[1:] - 1) == names[:-1]
    # The oldest, which knows only simulated bars, serves all earlier dates.
    assert models.names(np.array([-(2**31), 0])) == [names[0]] * 2


@needs_data
def test_the_oldest_model_can_have_seen_no_real_bar():
    first = min(corpus.bars_of(name).time[0] for name in corpus.entries().index)
    assert first >= base_models().closed_by[0]


@pytest.mark.parametrize("model", [1, -1])
def test_a_models_weights_reach_no_forecast_before_its_date(monkeypatch, model):
    models = base_models()
    time = models.closed_by[model] + DAY * np.arange(-100, 20)
    bars = replace(market(len(time)), time=time, local_time=time)
    usual = Forecaster(ModelConfig(DAY)).advance(bars, None)
    weights = models.weights.copy()
    weights[model:] *= 0.5
    monkeypatch.setattr(base, "base_models", lambda: replace(models, weights=weights))
    changed = Forecaster(ModelConfig(DAY)).advance(bars, None)
    assert changed[:100].tobytes() == usual[:100].tobytes()
    assert (changed["low_quantiles"][100] != usual["low_quantiles"][100]).any()


def histories():
    """Made-up series that run past the cutoff, and one that starts after it."""
    for seed, (kind, timeframe, before, count) in enumerate(
        [
            *[("stock daily", Timeframe.D1, 2_900, 5_600)] * 3,
            ("crypto daily", Timeframe.D1, 600, 900),
            ("crypto intraday", Timeframe.H1, 600, 900),
            ("fx daily", Timeframe.D1, -10, 300),
        ]
    ):
        start = CUTOFF - before * timeframe.seconds
        bars = simulated_bars(count, timeframe, seed=seed, start=start)
        yield History(f"series {seed}", kind, timeframe, "UTC", bars)


def trained(edit):
    """The bytes of the cutoff's model. `edit` is given each series' bars, and when they close."""
    timeframe, bars = simulated.market(0)
    edited = [History("0", SIMULATED, timeframe, "UTC", bars)]
    for history in histories():
        bars = edit(history.bars, history.bars.time + history.timeframe.seconds)
        edited += [history._replace(bars=bars)] if len(bars) else []
    known = joined([part for history in edited for part in examples_of(history)])
    return [array.tobytes() for array in training.train(known, CUTOFF, presented=20_000)]


def shaken(bars, chosen):
    values = bars.values.copy()
    factors = np.random.default_rng(0).lognormal(0, 0.05, (chosen.sum(), 1))
    values[chosen] *= factors
    values[chosen, VOLUME] *= 3
    return Bars(bars.time, values)


@pytest.fixture(scope="module")
def as_it_was():
    return trained(lambda bars, closes: bars)


def test_changing_the_bars_after_the_cutoff_leaves_the_model_the_same(as_it_was):
    assert trained(lambda bars, closes: shaken(bars, closes > CUTOFF)) == as_it_was


def test_removing_the_bars_after_the_cutoff_leaves_the_model_the_same(as_it_was):
    assert trained(lambda bars, closes: bars[closes <= CUTOFF]) == as_it_was


@pytest.mark.parametrize("days", [3, 3 * BASE_LADDER[-1]])
def test_changing_the_last_bars_before_the_cutoff_changes_the_model(as_it_was, days):
    def edit(bars, closes):
        return shaken(bars, (closes > CUTOFF - days * DAY) & (closes <= CUTOFF))

    assert trained(edit)[0] != as_it_was[0]
