"""Replays a basket: as it is set up, under other settings, and without each feature."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from nextbar.bars import VOLUME
from nextbar.engine import PendingBars
from nextbar.engine.reader import market_in
from nextbar.errors import NextbarError
from nextbar.ingest.update import BarUpdate
from nextbar.research.book_scoring import score_book
from nextbar.research.comparison import AGAINST, OURS, WITHOUT, Scored
from nextbar.research.dataset import Dataset
from nextbar.research.evaluation import Evaluation
from nextbar.research.intervals import fewest_bars
from nextbar.research.replay import forecasts_of, replay, side_by_side
from nextbar.research.scoring import Sample
from nextbar.timeframes import DAY
from nextbar_models import FIRST_FORECAST, Forecaster
from nextbar_models.compiled import Rows

SEEDS = 3
"""How often each side is replayed when two settings are compared."""


def bars_to_replay(
    datasets: Mapping[str, Dataset], against: Mapping[str, Dataset] | None = None
) -> int:
    """The sum of what `evaluate_basket` will pass to its `progress`."""
    plans = _plans(datasets, against).values()
    return sum(len(run.bars) for plan in plans for runs in plan.values() for run in runs)


def evaluate_basket(
    datasets: Mapping[str, Dataset],
    against: Mapping[str, Dataset] | None = None,
    *,
    horizon: int,
    retrain_every: int | None = None,
    progress: Callable[[int], None] = lambda bars: None,
) -> Evaluation:
    """`against` holds the same series under other settings. Each must have the `horizon`.

    Without `retrain_every`, it retrains as the service does on history.
    """
    if retrain_every is not None and retrain_every < 1:
        raise NextbarError(f"retrain_every must be at least 1 bar, not {retrain_every}")
    plans = _plans(datasets, against)
    samples = {name: _sample(name, dataset, horizon) for name, dataset in datasets.items()}

    def forecast(run: Dataset) -> Rows:
        never_live = int(run.bars.time[-1]) + 365 * DAY
        steps = replay(run.retrained_every(retrain_every), never_live, count, horizon)
        return forecasts_of(run, steps, horizon)

    with side_by_side(progress) as (pool, count):
        started = {
            name: {side: [(run, pool.submit(forecast, run)) for run in plan[side]] for side in plan}
            for name, plan in plans.items()
        }
        scored = {}
        for name, sample in samples.items():
            sides = started.pop(name)
            runs = {
                side: [sample.scores(done.result(), run.series.config.cost) for run, done in seeds]
                for side, seeds in sides.items()
            }
            scored[name] = Scored.of(datasets[name], sample, sides[OURS][0][1].result(), runs)
    return Evaluation(scored, horizon, retrain_every, score_book(list(scored.values())))


def _plans(
    datasets: Mapping[str, Dataset], against: Mapping[str, Dataset] | None
) -> dict[str, dict[str, list[Dataset]]]:
    """For each series and each side of its comparisons, the replays to run."""
    if not datasets:
        raise NextbarError("there is nothing to evaluate; give at least one series")
    if against is not None and against.keys() != datasets.keys():
        raise NextbarError("the two settings must be compared on the same series")
    plans = {}
    for name, dataset in datasets.items():
        sides = {OURS: dataset}
        if against is not None:
            sides[AGAINST] = _on_same_bars(name, against[name], dataset)
        sides |= {WITHOUT + item: _without(item, dataset) for item in dataset.series.features}
        seeds = SEEDS if len(sides) > 1 else 1
        plans[name] = {side: [_reseeded(sides[side], n) for n in range(seeds)] for side in sides}
    return plans


def _sample(name: str, dataset: Dataset, horizon: int) -> Sample:
    log_returns = dataset.log_returns()
    halted = Forecaster(dataset.series.config).advance(log_returns, None)["halted"][:, 0]
    sample, needed = Sample.of(log_returns, horizon, halted), fewest_bars(horizon)
    if len(sample) < needed:
        in_all = max(len(dataset.bars), FIRST_FORECAST - 1 + horizon) + needed - len(sample)
        raise NextbarError(
            f"{name} is too short to evaluate at a horizon of {horizon}: {len(sample):,} of its"
            f" {len(dataset.bars):,} bars can be scored, and {needed:,} are needed. The first"
            f" {FIRST_FORECAST - 1} have no forecast, and bars with no trading do not"
            f" count; give at least {in_all:,} bars{' or a shorter horizon' * (horizon > 1)}."
            f" `replay` needs only {FIRST_FORECAST}"
        )
    return sample


def _on_same_bars(name: str, other: Dataset, own: Dataset) -> Dataset:
    feed = other.series.feed
    if np.array_equal(other.bars.values[:, :VOLUME], own.bars.values[:, :VOLUME]):
        return other
    if feed == own.series.feed and feed.source != "file":  # a second fetch brought newer bars
        update = BarUpdate(feed, market_in(other.reader, feed), own.bars)
        return replace(other, bars=own.bars, reader=PendingBars([update], other.reader))
    raise NextbarError(
        f"the two settings give {name} different bars ({len(own.bars):,} and {len(other.bars):,}),"
        " so they cannot be compared; give both the same timeframe, market and way of reading"
    )


def _without(feature: str, dataset: Dataset) -> Dataset:
    series = dataset.series
    kept = tuple(name for name in series.features if name != feature)
    config = replace(series.config, features=len(kept))
    return replace(dataset, series=replace(series, features=kept, config=config))


def _reseeded(dataset: Dataset, run: int) -> Dataset:
    """Run 0 keeps the seed. Later ones are hashed, so that neighbouring seeds share no run."""
    config = dataset.series.config
    if run:
        seed = int(np.random.SeedSequence([config.seed, run]).generate_state(1)[0])
        config = replace(config, seed=seed)
    return replace(dataset, series=replace(dataset.series, config=config))
