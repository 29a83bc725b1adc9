"""A horizon's rows do not depend on which other horizons a series has, but for their order."""

import numpy as np
import pandas as pd
import pytest

import nextbar
from nextbar.markets import Market
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import Timeframe
from tests.support.clock import at

LOWS = ["low_q01", "low_q05", "low_q10", "low_q25", "low_q50"]
HIGHS = ["high_q50", "high_q75", "high_q90", "high_q95", "high_q99"]
GROWING = [*HIGHS, "volatility", "expected_height"]
CLOSES = ["q05", "q10", "q25", "q50", "q75", "q90", "q95"]


@pytest.fixture(params=[None, "XNYS"])
def replayed(request, tmp_path):
    """Replays hours of New York's sessions, with holidays, under settings with those horizons."""
    first = np.array([at("2023-10-02T13:30Z")])
    times = Market("America/New_York", "XNYS").upcoming(first, Timeframe.H1, 900)[0]
    index = pd.to_datetime(times, unit="s", utc=True).tz_convert("America/New_York")
    columns = ["open", "high", "low", "close", "volume"]
    bars = pd.DataFrame(simulated_bars(900, seed=4).values, index, columns)

    def rows(horizon, horizons):
        config = tmp_path / "nextbar.toml"
        config.write_text(f'[[series]]\nsymbol = "X"\nsource = "push"\nhorizons = {horizons}\n')
        # Given a zone, the series does not have its calendar recognised from the bars.
        market = {"timezone": "America/New_York", "calendar": request.param}
        return nextbar.replay(
            bars, horizon=horizon, retrain_every=250, symbol="X", config=config, **market
        )

    return rows


@pytest.mark.parametrize("horizon", [1, 3, 24])
def test_longer_horizons_change_nothing(replayed, horizon):
    alone, among = replayed(horizon, [horizon]), replayed(horizon, [horizon, 30, 100])
    pd.testing.assert_frame_equal(alone, among, check_exact=True)


def test_shorter_horizons_only_keep_a_row_in_order(replayed):
    horizons = [3, 99, 100]
    alone, among, shorter = replayed(100, [100]), replayed(100, horizons), replayed(99, horizons)
    np.testing.assert_array_equal(among[CLOSES], alone[CLOSES])
    np.testing.assert_array_equal(among[LOWS], np.minimum(alone[LOWS], shorter[LOWS]))
    np.testing.assert_array_equal(among[GROWING], np.maximum(alone[GROWING], shorter[GROWING]))
