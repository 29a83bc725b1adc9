import math
from dataclasses import asdict, replace
from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextbar.client import Risk, Row, join
from nextbar.client.row import HISTORY_FIELDS
from nextbar.errors import NextbarError
from nextbar.schema import TIMES


def reach(probability, volatility=0.02):
    """How far a random walk gets with this probability."""
    return volatility * NormalDist().inv_cdf(1 - probability / 2)


ROW = Row.from_json(
    dict.fromkeys(HISTORY_FIELDS, 0)
    | dict.fromkeys(TIMES, "2024-07-01T00:00:00Z")
    | {"symbol": "X", "timeframe": "1h", "status": "ok", "close": 100.0, "volatility": 0.02}
    | {f"low_q{p:02}": -reach(p / 100) for p in (1, 5, 10, 25, 50)}
    | {f"high_q{100 - p}": reach(p / 100, 0.03) for p in (1, 5, 10, 25, 50)}
)
CALLS = {
    "trailing": lambda forecast: forecast.trailing_stop(0.05, "short"),
    "stop": lambda forecast: forecast.stop_price(0.07),
    "target": lambda forecast: forecast.target_price(0.001),
    "touch": lambda forecast: forecast.touch_probability(98),
    "passed": lambda forecast: forecast.touch_probability(101, "low"),
    "size": lambda forecast: forecast.position_size(0.01, held=0.5),
}
NULL = replace(ROW, low_q01=None, high_q50=None, volatility=None)


def table(*rows):
    return pd.DataFrame(map(asdict, rows))


@pytest.mark.parametrize("probability", [0.01, 0.02, 0.05, 0.17, 0.5, 0.9])
def test_prices_are_exact_for_a_random_walk(probability):
    below, above = 100 * math.exp(-reach(probability)), 100 * math.exp(reach(probability, 0.03))
    assert ROW.stop_price(probability) == ROW.target_price(probability, -1) == pytest.approx(below)
    assert ROW.stop_price(probability, "short") == pytest.approx(above)
    assert ROW.target_price(probability, 1) == pytest.approx(above)


@given(st.floats(1e-6, 0.999), st.sampled_from(["long", "short"]))
def test_the_touch_probability_is_the_inverse(probability, side):
    row = replace(ROW, low_q01=-0.2, high_q50=0.001)
    assert row.touch_probability(row.stop_price(probability, side)) == pytest.approx(probability)


def test_the_close_is_touched_for_sure_and_the_tail_is_fat():
    assert ROW.touch_probability(100) == ROW.touch_probability(101, by="low") == 1
    assert ROW.touch_probability(99, by="high") == 1
    assert ROW.touch_probability(100 * math.exp(2 * ROW.low_q01)) == pytest.approx(0.01 / 8)


def test_a_level_behind_the_close_is_no_stop():
    gapped = replace(ROW, low_q50=0.002, low_q25=0.001)
    with pytest.raises(NextbarError, match="expects no such move"):
        gapped.stop_price(0.4)
    assert gapped.stop_price(0.05) == pytest.approx(ROW.stop_price(0.05))
    assert gapped.touch_probability(99.9999) == pytest.approx(0.25, abs=1e-4)


def test_a_size_is_capped_and_left_alone_until_it_is_well_off():
    assert ROW.position_size(0.01) == ROW.position_size(0.01, held=0.53) == 0.5
    assert ROW.position_size(0.01, held=-0.52) == 0.52
    assert ROW.position_size(0.05) == ROW.position_size(0.05, held=1.01) == 1
    assert ROW.position_size(0.05, max_leverage=3) == 2.5
    volatilities = (0.02, 0.0205, None, 0.0, 0.0208, 0.025)
    sizes = Risk(table(*(replace(ROW, volatility=v) for v in volatilities))).position_size(0.01)
    np.testing.assert_allclose(sizes, [0.5, 0.5, np.nan, np.nan, 0.5, 0.4])


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_expired_and_null_rows_give_no_number(call):
    expired = replace(ROW, status="expired")
    for row, message in ((expired, "has expired"), (NULL, "older nextbar")):
        with pytest.raises(NextbarError, match=message):
            call(row)
    np.testing.assert_allclose(call(Risk(table(expired, NULL, ROW))), [np.nan, np.nan, call(ROW)])
    assert call(Risk(table(ROW)[:0])).empty


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_joined_candles_use_the_forecast_and_not_their_own_columns(call):
    times = pd.date_range(ROW.bar_time, periods=2, freq="1h")
    candles = pd.DataFrame({"close": 7.0, "volatility": 9.0}, times)
    joined = join(join(candles, table(ROW), "1h"), table(NULL), "1h", prefix="old_")
    pd.testing.assert_series_equal(call(Risk(joined)), pd.Series([call(ROW), np.nan], times))
    assert call(Risk(joined, "old_")).isna().all()


def test_a_series_of_prices_is_matched_by_its_index():
    prices = pd.Series({1: ROW.stop_price(0.05), 0: ROW.target_price(0.25)})
    touched = Risk(table(ROW, ROW, ROW)).touch_probability(prices)
    np.testing.assert_allclose(touched, [0.25, 0.05, np.nan])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ROW.stop_price(5), "`probability` must be between 0 and 1"),
        (lambda: ROW.stop_price(math.nan), "`probability`"),
        (lambda: ROW.stop_price(0.05, 0), "`side`"),
        (lambda: ROW.touch_probability(0), "positive"),
        (lambda: ROW.touch_probability(math.nan), "NaN"),
        (lambda: ROW.touch_probability(99, "long"), "`by`"),
        (lambda: ROW.position_size(1), "`risk`"),
        (lambda: ROW.position_size(0.01, held=math.nan), "`held`"),
        (lambda: ROW.position_size(0.01, max_leverage=0), "`max_leverage`"),
        (lambda: ROW.position_size(0.01, tolerance=5), "`tolerance`"),
        (lambda: Risk(table(ROW, replace(ROW, horizon=5))), "more than one horizon"),
        (lambda: Risk(table(ROW), "day_"), "no column day_low_q05"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(NextbarError, match=message):
        call()


@pytest.mark.parametrize(("side", "sign"), [("long", 1), ("short", -1)])
@pytest.mark.parametrize("probability", [0.05, 0.25])
def test_a_trailing_stop_is_touched_about_as_often_as_it_says(side, sign, probability):
    row = replace(ROW, **{f"high_q{100 - p}": reach(p / 100) for p in (1, 5, 10, 25, 50)})
    steps = np.random.default_rng(0).normal(0, 0.02 / 60**0.5, (20_000, 60))
    prices = np.exp(np.pad(steps, ((0, 0), (1, 0))).cumsum(axis=1))
    best = sign * np.maximum.accumulate(sign * prices, axis=1)
    touched = (sign * (1 - prices / best) >= row.trailing_stop(probability, side)).any(axis=1)
    assert touched.mean() == pytest.approx(probability, rel=0.2)
