import numpy as np
import pandas as pd
import pytest

import nextbar
from nextbar.bars import COLUMNS, Bars
from nextbar.engine.covariance import covariance
from nextbar.sources.simulated import simulated_bars

DAYS = pd.date_range("2020-01-01", periods=280, tz="UTC")


def daily(seed):
    return pd.DataFrame(simulated_bars(len(DAYS), seed=seed).values, DAYS, COLUMNS)


BASKET = {
    "STOCK": daily(0)[DAYS.day_of_week < 5],
    "COIN": daily(1),
    "YOUNG": daily(2)[150:],
    "ENDED": daily(3)[:100],
}


@pytest.fixture(scope="module")
def found():
    return nextbar.covariance(BASKET)


def test_a_matrix_is_that_of_the_bars_and_latest_rows_at_its_time(found):
    assert found.index.names == ["bar_time", "symbol"]
    assert list(found.columns) == list(BASKET)
    rows = nextbar.replay(BASKET, horizon=20)
    for day, symbols in [
        (49, ["COIN", "ENDED"]),
        (109, ["STOCK", "COIN", "ENDED"]),  # a Sunday
        (198, ["STOCK", "COIN"]),
        (279, ["STOCK", "COIN", "YOUNG"]),
    ]:
        matrix = found.loc[DAYS[day]].dropna(how="all").dropna(axis=1)
        assert list(matrix.index) == list(matrix.columns) == symbols
        latest = rows[rows["bar_time"] <= DAYS[day]].groupby("symbol")["volatility"].last()
        frames = [BASKET[symbol][: DAYS[day]] for symbol in symbols]
        bars = [Bars(one.index.as_unit("s").asi8, one.to_numpy()) for one in frames]
        np.testing.assert_allclose(matrix, covariance(bars, latest[symbols].to_numpy()), rtol=1e-9)


def test_later_bars_change_no_earlier_matrix(found):
    earlier = nextbar.covariance({symbol: bars[: DAYS[220]] for symbol, bars in BASKET.items()})
    pd.testing.assert_frame_equal(earlier, found.loc[: DAYS[220]], rtol=1e-9, atol=0)


def test_two_timeframes_are_refused():
    hourly = daily(0).set_axis(pd.date_range("2020-01-01", periods=len(DAYS), freq="h", tz="UTC"))
    with pytest.raises(nextbar.NextbarError, match="A is 1d and B is 1h"):
        nextbar.covariance({"A": daily(1), "B": hourly})
