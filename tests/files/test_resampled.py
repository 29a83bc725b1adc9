"""Bars that pandas has resampled get their right dates, or a message that asks for `stamps`."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nextbar
from nextbar.timeframes import Timeframe
from tests.files.samples import DAYS, assert_bars, plain

OHLC = {"open": "first", "high": "max", "low": "min", "close": "last"}
MONDAYS = pd.date_range("2024-01-01", periods=9, freq="7D")
COARSER = list(Timeframe)[1:]


def walk(timeframe, count, seed):
    paths = np.random.default_rng(seed).normal(0, 0.003, count * 8).cumsum().reshape(count, 8)
    prices = 50 * np.exp(np.c_[np.r_[0, paths[:-1, -1]], paths])
    index = pd.date_range("2016-01-04", periods=count, freq=f"{timeframe.seconds}s", tz="UTC")
    columns = prices[:, 0], prices.max(1), prices.min(1), prices[:, -1]
    return pd.DataFrame(dict(zip(OHLC, columns, strict=True)), index)


def resampled(timeframe, label, count=200):
    """Finer bars, the coarser ones made of them, and the true opens of those."""
    seed = 3 * COARSER.index(timeframe) + [None, "left", "right"].index(label)
    parts = [t for t in Timeframe if t != timeframe and timeframe.seconds % t.seconds == 0]
    finer = parts[-2:][seed % len(parts[-2:])]
    fine = walk(finer, count * timeframe.seconds // finer.seconds, seed)
    rule = {Timeframe.W1: "W", Timeframe.D1: "D"}.get(timeframe, f"{timeframe.seconds}s")
    opens = fine.index[:: timeframe.seconds // finer.seconds]
    return fine, fine.resample(rule, label=label).agg(OHLC), opens


@pytest.mark.parametrize("label", [None, "left", "right"])
@pytest.mark.parametrize("timeframe", COARSER)
def test_resampled_bars_are_dated_right_and_their_parts_earn_no_signal(timeframe, label):
    fine, coarse, opens = resampled(timeframe, label)
    weekly, settings = timeframe is Timeframe.W1, {}
    ends = label == "right" or (weekly and label is None)
    if ends or weekly:
        with pytest.raises(nextbar.NextbarError, match="`stamps`"):
            nextbar.replay(coarse, inputs=[fine])
        settings = {"stamps": "close" if ends else "open"}
    if ends and timeframe.intraday:  # the input is read like the series, and so is early
        with pytest.raises(nextbar.NextbarError, match="--with-stamps"):
            nextbar.replay(coarse, inputs=[fine], **settings)
        settings["with_stamps"] = "open"
    rows = nextbar.replay(coarse, inputs=[fine], **settings).reset_index()
    assert rows.bar_time.tolist() == opens[49:].tolist()
    assert not rows.signal.any()


def test_a_frame_of_another_library_is_read_through_pandas():
    fine, coarse, _ = resampled(Timeframe.H1, None, 60)
    expected = nextbar.replay(coarse, inputs=fine)
    found = nextbar.replay(pa.table(coarse), inputs=pa.table(fine))
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("timeframe", [Timeframe.H1, Timeframe.D1, Timeframe.W1])
def test_an_input_that_is_labelled_with_its_end_is_not_read_late(timeframe, saved, tmp_path):
    fine, coarse, opens = resampled(timeframe, "right", 30)
    if saved:  # with no zone, pandas writes days and weeks as bare dates
        coarse.tz_localize(None).to_csv(tmp_path / "coarse.csv")
        coarse = tmp_path / "coarse.csv"
    with pytest.raises(nextbar.NextbarError, match="--with-stamps"):
        nextbar.replay(fine, inputs=[coarse], timezone="UTC")
    assert len(nextbar.replay(fine, inputs=[coarse], timezone="UTC", with_stamps="close"))
    assert nextbar.read_bars(coarse, stamps="close").index.tolist() == opens.tolist()


@pytest.mark.parametrize("stamp", ["{t:%F}", "{t}", "{s}"])
@pytest.mark.parametrize(
    ("day", "as_open", "as_close"), [(6, 7, 0), (5, 7, 0), (2, 2, -4), (3, 3, -3)]
)
def test_a_date_that_may_be_either_end_of_a_week_is_asked_about(
    read, refusal, stamp, day, as_open, as_close
):
    text = plain(MONDAYS + pd.Timedelta(days=day), stamp)
    assert "`stamps`" in refusal(text)
    assert_bars(read(text, stamps="open"), MONDAYS + pd.Timedelta(days=as_open))
    assert_bars(read(text, stamps="close"), MONDAYS + pd.Timedelta(days=as_close))


@pytest.mark.parametrize("stamp", ["{t:%F}", "{t}"])
def test_weekdays_that_are_labelled_with_their_end_are_asked_about(read, refusal, stamp):
    text = plain(DAYS + pd.Timedelta(days=1), stamp)
    assert "--stamps" in refusal(text)
    assert_bars(read(text, stamps="close"), DAYS)
