"""Halts, bars of one price, bad ticks and splits, through the engine's replay."""

import numpy as np
import pandas as pd
import pytest

from nextbar.bars import Bars, Feed
from nextbar.engine import PendingBars, Schedule, Series
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.research.dataset import Dataset
from nextbar.research.replay import replay
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import Timeframe
from nextbar_models import ModelConfig
from tests.models.markets import pinball
from tests.support.shared import DATA, needs_data

PRICES = ["open", "high", "low", "close"]


def real(name, folder="bars"):
    bars = pd.read_csv(DATA / folder / f"{name}.csv.gz").rename(columns=str.lower)
    bars.index = pd.DatetimeIndex(pd.to_datetime(bars.iloc[:, 0], utc=True)).as_unit("s").asi8
    return bars.reindex(columns=[*PRICES, "volume"]).astype(float)


def generated(count=3_000):
    bars = simulated_bars(count, seed=3, volatility=0.01)
    return pd.DataFrame(bars.values, bars.time, [*PRICES, "volume"])


def load(name):
    return generated() if name == "generated" else real(name).tail(3_000).copy()


def replayed(bars, timeframe=Timeframe.H1):
    """Each bar's return and height, beside what was forecast for it."""
    series = Series(
        Feed("file", "X", timeframe), (), ModelConfig(timeframe.seconds), Schedule(every_bars=1_000)
    )
    arrays = {name: bars[name].to_numpy(copy=True) for name in bars}
    history = Bars(bars.index.to_numpy(), np.ascontiguousarray(bars.to_numpy()))
    dataset = Dataset(series, history, PendingBars([BarUpdate(series.feed, Market(), history)]))
    predicted = np.concatenate([step.predictions[:, 0] for step in replay(dataset)])
    halted, predicted = predicted["halted"][1:], predicted[:-1]
    change = np.diff(np.log(arrays["close"]))
    height = np.log(arrays["high"] / arrays["low"])[1:]
    low, high = predicted["quantiles"][:, 1], predicted["quantiles"][:, 5]
    columns = {
        "change": change,
        "height": height,
        "halted": halted,
        "expected_height": predicted["expected_height"],
        "naive_height": predicted["naive_height"],
        "band": high - low,
        "covered": (low <= change) & (change <= high),
        "gap_seconds": predicted["gap_seconds"],
        "error": abs(predicted["expected_height"] - height),
        "naive_error": abs(predicted["naive_height"] - height),
    }
    for name, field in (("loss", "quantiles"), ("naive_loss", "naive_quantiles")):
        columns[name] = pinball(predicted[field], change, axis=1)
    return pd.DataFrame(columns, bars.index[1:]).iloc[299:]


def filled_forward(bars, step):
    filled = bars.reindex(np.arange(bars.index[0], bars.index[-1] + 1, step))
    return filled.fillna(dict.fromkeys(PRICES, filled["close"].ffill()) | {"volume": 0})


def assert_filling_changes_little(bars, timeframe, since=0):
    twin, filled = (
        replayed(bars, timeframe),
        replayed(filled_forward(bars, timeframe.seconds), timeframe),
    )
    reopenings = np.flatnonzero(np.diff(twin.index) > 40 * 3_600) + 1
    for row in reopenings[reopenings > since].tolist() or pytest.fail("no reopening"):
        for name in ("band", "expected_height", "naive_height"):
            # From the second bar: only the twin's calendar may know of the gap before the first.
            ratio = (filled[name] / twin[name])[twin.index[row + 1 : row + 100]]
            assert ratio.between(0.8, 1.25).all(), (name, ratio.describe())
    assert not filled["gap_seconds"].any()


def names(*files):
    return ["generated", *(pytest.param(name, marks=needs_data) for name in files)]


@pytest.mark.parametrize("name", names("ETHUSDT_1h"))
def test_a_halt_leaves_the_bands_as_they_would_be_without_its_bars(name):
    bars = load(name)
    assert_filling_changes_little(bars.drop(bars.index[2_200:2_400]), Timeframe.H1, since=1_500)


@needs_data
def test_a_weekend_of_minutes_filled_forward_changes_little():
    assert_filling_changes_little(real("EURUSD_1m").tail(12_000), Timeframe.M1)


def test_weekends_filled_forward_get_the_wide_band_of_their_gap():
    bars = generated(5_000)
    bars = bars[pd.to_datetime(bars.index, unit="s").day_of_week < 5]
    predicted = replayed(filled_forward(bars, 3_600)).loc[bars.index[2_000:]]
    reopens = predicted.index.diff() > 3_600
    assert predicted["band"][reopens].mean() > 3 * predicted["band"][~reopens].mean()


def test_a_history_with_almost_no_trading_gives_finite_forecasts():
    predicted = replayed(filled_forward(generated(900).iloc[[0, 1, 2, -1]], 3_600))
    assert np.isfinite(predicted["band"]).all()
    assert predicted["band"].min() > 0.005


def gold():
    bars = real("yahoo_gold_daily", "unsound").dropna(subset=PRICES)
    bars["high"], bars["low"] = bars[PRICES].max(axis=1), bars[PRICES].min(axis=1)
    return replayed(bars, Timeframe.D1)


def settlement_only():
    bars = generated(6_000)
    rows = np.arange(len(bars)) // 25 % 2 == 1
    for name in PRICES[:3]:
        bars.loc[rows, name] = bars["close"]
    return replayed(bars)


@pytest.mark.parametrize(
    "history",
    [
        settlement_only,
        pytest.param(gold, marks=needs_data, id="gold"),
        pytest.param(lambda: replayed(real("RTSI_1d"), Timeframe.D1), marks=needs_data, id="RTSI"),
    ],
)
def test_bands_and_heights_hold_with_and_without_ranges(history):
    predicted = history()
    rangeless = (predicted["height"] == 0).rolling(3).sum().shift()
    without, with_ranges = predicted[rangeless == 3], predicted[rangeless == 0]
    for stretch in (without, with_ranges):
        assert stretch["covered"].mean() == pytest.approx(0.8, abs=0.035)
    for stretch in (predicted, with_ranges):
        assert stretch["error"].mean() < stretch["naive_error"].mean()
    above = with_ranges["height"] > with_ranges["expected_height"]
    assert above.mean() == pytest.approx(0.5, abs=0.05)
    assert without["expected_height"].median() < 0.05 * with_ranges["expected_height"].median()


@needs_data
def test_a_thin_market_is_calibrated():
    predicted = replayed(real("BTCUSD_1m"), Timeframe.M1)
    assert predicted["covered"][~predicted["halted"]].mean() == pytest.approx(0.8, abs=0.02)


def assert_no_ratio_improves(spoiled, clean, at):
    """A ratio that the outlier's own loss does not enter may move by noise, in either direction."""
    for loss in ("loss", "error"):
        ours, twins = (
            predicted[loss].sum() / predicted[f"naive_{loss}"].sum()
            for predicted in (spoiled, clean)
        )
        assert ours > twins - 0.002
    later = (spoiled / clean.astype(float)).loc[at:]
    assert later["naive_height"].iloc[2:100].max() < 1.15
    assert later["band"].iloc[24:48].mean() < 1.1


@pytest.mark.parametrize("name", names("ETHUSDT_1h"))
@pytest.mark.parametrize(
    ("columns", "factor"), [(["low", "close"], 0.1), (PRICES, 0.1), (["low"], 0.1), (["high"], 10)]
)
def test_a_bad_tick_improves_no_ratio_and_is_soon_forgotten(name, columns, factor):
    clean, spoiled = load(name), load(name)
    at = clean.index[2_200]
    spoiled.loc[at, columns] *= factor
    assert_no_ratio_improves(replayed(spoiled), replayed(clean), at)


@needs_data
@pytest.mark.parametrize(
    ("name", "timeframe"), [("AAPL_1d", Timeframe.D1), ("AAPLCFD_15m", Timeframe.M15)]
)
def test_an_unadjusted_split_improves_no_ratio(name, timeframe):
    bars = real(name)
    row = int(np.diff(np.log(bars["close"])).argmin()) + 1
    raw, at = bars.iloc[row - 2_000 : row + 500], bars.index[row]
    adjusted = raw.copy()
    adjusted.loc[at:, PRICES] *= round(bars["close"].iloc[row - 1] / bars["open"].iloc[row])
    assert_no_ratio_improves(replayed(raw, timeframe), replayed(adjusted, timeframe), at)
