"""The released version's forecasts, made once by its own code and kept on disk."""

import pickle
import tempfile
from collections.abc import Iterable
from pathlib import Path

import joblib
import numpy as np

from benchmarks.forecasts.cache import FOLDER
from benchmarks.forecasts.histories import RETRAIN_EVERY
from benchmarks.forecasts.losses import FORECAST
from benchmarks.speed import released
from nextbar.research.dataset import Dataset
from nextbar_models.compiled import Rows

_FOLDER = FOLDER / released.COMMIT
_REPLAY = """
import pathlib, pickle, sys
import numpy as np
from threadpoolctl import threadpool_limits
from benchmarks.forecasts.histories import _dataset, horizon_forecasts
from nextbar.bars import Bars, Feed
from nextbar.engine import Schedule, Series
from nextbar.markets import Market
from nextbar.timeframes import Timeframe
from nextbar_models import ModelConfig
threadpool_limits(1)
fields, jobs = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
for path, (time, values, name, zone, calendar, every) in jobs.items():
    feed = Feed("file", "BARS", Timeframe(name))
    series = Series(feed, (), ModelConfig(feed.timeframe.seconds), Schedule())
    rows = horizon_forecasts(_dataset(series, Market(zone, calendar), Bars(time, values)), every)
    np.save(path.with_suffix(".part.npy"), rows[list(fields.names)].astype(fields))
    path.with_suffix(".part.npy").replace(path)
"""


def prepare(datasets: Iterable[Dataset]) -> None:
    """Replays those whose forecasts are not on disk yet, all in one process."""
    jobs = {_path(job): job for job in map(_job, datasets) if not _path(job).exists()}
    if jobs:
        _FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile() as file:
            pickle.dump((FORECAST, jobs), file)
            file.flush()
            released.run(_FOLDER, "-c", _REPLAY, file.name)


def released_forecasts(dataset: Dataset) -> Rows:
    """As `horizon_forecasts` gives ours."""
    prepare([dataset])
    return np.asarray(np.load(_path(_job(dataset))))


def _job(dataset: Dataset) -> tuple[object, ...]:
    feed, bars = dataset.series.feed, dataset.bars
    market = dataset.reader.market(feed)
    assert market
    arrays = np.ascontiguousarray(bars.time), np.ascontiguousarray(bars.values)
    return *arrays, feed.timeframe.value, market.zone, market.calendar, RETRAIN_EVERY


def _path(job: tuple[object, ...]) -> Path:
    return _FOLDER / f"{joblib.hash(job)}.npy"
