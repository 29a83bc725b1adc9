"""Heikin-Ashi candles make a random walk look predictable, so every door refuses them."""

import numpy as np
import pandas as pd
import pytest

import nextbar
from nextbar.bars import Bars, widened
from nextbar.errors import NextbarError
from nextbar.ingest.fetching.subscription import fetch_history
from nextbar.ingest.sanity import Context, heikin_ashi
from nextbar.markets import Market
from nextbar.sources.protocol import Reply
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import DAY, Timeframe
from tests.support.market import as_csv, as_frame
from tests.support.running import pushed, serving, settings_for
from tests.support.shared import DATA, needs_data

BARS = simulated_bars(200)


def averaged(bars, decimals=12):
    values = bars.values.copy()
    values[:, 3] = bars.values[:, :4].mean(axis=1)
    closes = pd.Series(values[:, 3]).shift(fill_value=values[0, 0])
    values[:, 0] = closes.ewm(alpha=0.5, adjust=False).mean()
    return Bars(bars.time, widened(values).round(decimals))


@pytest.mark.parametrize("timeframe", [Timeframe.M5, Timeframe.D1])
@pytest.mark.parametrize("decimals", [12, 2])
def test_files_frames_and_sources_are_refused(tmp_path, timeframe, decimals):
    bars = averaged(simulated_bars(200, timeframe), decimals)

    class Source:
        timeframes = (timeframe,)

        def fetch(self, symbol, timeframe, start, now):
            return Reply(bars, Market("UTC", "24/7"))

    for given in (as_csv(bars, tmp_path / "x.csv"), as_frame(bars)):
        with pytest.raises(NextbarError, match="Heikin-Ashi"):
            nextbar.read_bars(given)
    with pytest.raises(NextbarError, match="Heikin-Ashi"):
        fetch_history(Source(), "X", timeframe, int(bars.time[-1]) + 2 * DAY)


def test_a_push_is_refused_whole_or_bar_by_bar_and_real_bars_are_still_taken(tmp_path, clock):
    with serving(settings_for(tmp_path, pushed()), clock) as served:
        reply = served.push(averaged(BARS))
        assert (reply.status_code, "Heikin-Ashi" in reply.text) == (422, True)
        served.push(BARS[:100])
        taken = [served.push(averaged(BARS)[n : n + 1]).is_success for n in range(100, 136)]
        assert not all(taken)
        assert served.push(BARS[136:140]).is_success


def test_a_coarse_tick_with_a_bounce_is_no_average():
    bars = simulated_bars(200_000, volatility=0.0005, bounce=0.0005)
    coarse = Bars(bars.time, np.round(bars.values * 20) / 20)
    assert heikin_ashi(coarse, Context(None, Market(), Bars.empty())) is None


@needs_data
def test_no_real_series_is_taken_for_averages():
    for file in (DATA / "corpus").glob("*.parquet"):
        values = pd.read_parquet(file, columns=["open", "high", "low", "close"]).to_numpy()
        bars = Bars(np.arange(len(values)), values)
        assert heikin_ashi(bars, Context(None, Market(), Bars.empty())) is None, file.name
