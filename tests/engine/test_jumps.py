"""Real files with unadjusted splits and real crashes, which prices alone cannot tell apart."""

import logging

import numpy as np
import pytest

from nextbar.bars import Feed, PriceAdjustment
from nextbar.files import read_bars
from nextbar.timeframes import WEEK
from tests.support.clock import ManualClock, at
from tests.support.market import as_csv
from tests.support.running import opened, settings_for
from tests.support.shared import DATA, needs_data

pytestmark = needs_data

LEVELS = np.array([0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95])


def around(name, day):
    """The file's bars around the first one of the day, their timeframe, and that bar's time."""
    found = read_bars(DATA / f"bars/{name}.csv.gz")
    row = found.bars.time.searchsorted(at(f"{day}T00:00Z"))
    return found.bars[max(0, row - 600) : row + 101], found.timeframe, int(found.bars.time[row])


def served(path, bars, timeframe, since):
    """What the service stores of a file of these bars, and its forecasts from `since` on."""
    series = {"symbol": "X", "source": "file", "path": as_csv(bars, path)}
    settings = settings_for(path.with_suffix(""), series | {"timeframes": [timeframe]})
    with opened(settings, ManualClock(int(bars.time[-1]) + WEEK)) as service:
        service.collector.poll()
        service.collector.wait()
        service.jobs.wait()
        feed = Feed("file", "X", timeframe)
        return service.store.bars(feed), service.store.forecasts(feed, since)


def widths_and_losses(rows):
    quantiles = np.array([[r.q05, r.q10, r.q25, r.q50, r.q75, r.q90, r.q95] for r in rows])
    misses = np.diff(np.log([row.close for row in rows]))[:, None] - quantiles[:-1]
    return np.ptp(quantiles, axis=1), np.maximum(LEVELS * misses, (LEVELS - 1) * misses).mean(1)


@pytest.mark.parametrize(
    ("name", "day", "ratio"),
    [
        ("AAPL_1d", "2000-06-21", 2),
        ("AAPL_1d", "2005-02-28", 2),
        ("AAPL_1d", "2014-06-09", 7),
        ("AAPL_1d", "2020-08-31", 4),
        ("AAPLCFD_15m", "2020-08-31", 4),
    ],
)
def test_a_split_is_pointed_out_and_barely_harms_later_forecasts(
    tmp_path, caplog, name, day, ratio
):
    bars, timeframe, split = around(name, day)
    with caplog.at_level(logging.INFO, "nextbar.sources.file"):
        stored, rows = served(tmp_path / "raw.csv", bars, timeframe, split)
    assert any("jumps on" in line and day in line for line in caplog.messages)
    np.testing.assert_array_equal(stored.close, bars.close)

    adjusted = bars.adjusted(PriceAdjustment(split, 1 / ratio))
    _, ideal = served(tmp_path / "adjusted.csv", adjusted, timeframe, split)
    (widths, losses), (ideal_widths, ideal_losses) = map(widths_and_losses, (rows, ideal))
    assert len(rows) == 101
    assert (widths < 2 * ideal_widths).all()
    np.testing.assert_allclose(widths[20:], ideal_widths[20:], rtol=0.2)
    assert losses[:20].sum() < 1.1 * ideal_losses[:20].sum()
    assert losses.sum() < 1.02 * ideal_losses.sum()
    assert abs(rows[0].expected_return) < ideal_widths[0] / 10


@pytest.mark.parametrize(
    ("name", "day", "change"), [("AAPL_1d", "2000-09-29", -0.52), ("ROSN_1d", "2022-02-24", -0.36)]
)
def test_a_real_crash_stays_as_it_is(tmp_path, name, day, change):
    bars, timeframe, crash = around(name, day)
    stored, (before, after, *_) = served(
        tmp_path / "x.csv", bars, timeframe, bars.time[-102].item()
    )
    np.testing.assert_array_equal(stored.values, bars.values)
    assert after.bar_time == crash
    assert after.close / before.close - 1 == pytest.approx(change, abs=0.005)
    assert after.q95 - after.q05 > before.q95 - before.q05
