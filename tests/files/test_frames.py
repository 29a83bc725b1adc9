import numpy as np
import pandas as pd
import pytest

from nextbar.errors import NextbarError
from nextbar.files import FileOptions, read_bars

CLOSES = [10.5, 11.0, 10.75, 11.25]
DAYS = pd.date_range("2025-02-10", periods=4)


def history(index=DAYS):
    close = np.array(CLOSES)
    prices = {"Open": close - 0.25, "High": close + 1, "Low": close - 1, "Close": close}
    return pd.DataFrame(prices | {"Volume": [5, 6, 7, 8]}, index.rename("Date"))


def download(*tickers, by_ticker=False):
    frame = pd.concat(dict.fromkeys(tickers, history()), axis=1, names=["Ticker", "Price"])
    return frame if by_ticker else frame.swaplevel(axis=1)


@pytest.mark.parametrize(
    "frame",
    [
        history(),
        history(DAYS.tz_localize("Asia/Tokyo")),
        history(DAYS.tz_localize("UTC")).rename_axis("time").rename(columns=str.lower),
        history(DAYS.tz_localize("UTC")).reset_index().rename(columns=str.lower),
        history(DAYS.to_period()).rename_axis(None),
        history().reset_index().astype(object).set_axis([9, 7, 5, 3]),
        history().convert_dtypes(dtype_backend="pyarrow"),
        history().assign(
            odd=[[1], {}, None, "x"], kind=pd.Categorical([*"abab"]), z=1j, day=[1, 2, 3, 4]
        ),
        download("SPY"),
        download("SPY", by_ticker=True),
    ],
)
def test_frames_are_read_and_left_as_they_were(frame):
    before = frame.copy()
    found = read_bars(frame, FileOptions(timezone="America/New_York"))
    assert found.timeframe == "1d"
    assert found.bars.time.tolist() == [day.timestamp() for day in DAYS]
    assert found.bars.values.tolist() == history().to_numpy().tolist()
    found.bars.values[:] = 0
    pd.testing.assert_frame_equal(frame, before)


def test_a_frames_faults_are_named():
    with pytest.raises(NextbarError, match=r"mixes SPY, QQQ.*xs\('SPY', axis=1, level=1\)"):
        read_bars(download("SPY", "QQQ"))
    with pytest.raises(NextbarError, match="the DataFrame, row 2: the close 'x'"):
        read_bars(history().assign(Close=[10.5, 11, "x", 11.25]))
    with pytest.raises(NextbarError, match=r"no column 'rate'\. Its columns are 'Date', 'Open'"):
        read_bars(history(), FileOptions(features=("rate",)))


@pytest.mark.parametrize("by_ticker", [False, True])
def test_features_follow_their_rows(by_ticker):
    frame = download("SPY", by_ticker=by_ticker)
    frame["Flag", ""] = [True, None, False, True]
    frame["rate", ""], frame["other", ""] = [-1, 0, np.nan, 2e-7], 1
    found = read_bars(frame[::-1], FileOptions(features=("flag", "rate")))
    np.testing.assert_equal(
        found.bars.features, {"flag": [1, np.nan, 0, 1], "rate": [-1, 0, np.nan, 2e-7]}
    )
    assert found.symbol == "SPY"
    assert found.notes == ("Not used: 'other'. To learn from a column, give --feature NAME.",)


def test_features_are_in_the_files_decimal_style(read, refusal):
    cells = ["\N{MINUS SIGN}0,125", "NA", "", "TRUE", "1.200,5"]
    text = "\ufeffdate;open;high;low;close;Rate\n" + "".join(
        f"2025-02-1{day};10;12;9;11;{cell}\n" for day, cell in enumerate(cells)
    )
    rate = read(text, features=("rate",)).bars.features["rate"]
    np.testing.assert_equal(rate, [-0.125, np.nan, np.nan, 1, 1200.5])
    assert "line 3: the feature 'Rate' is 'x'" in refusal(
        text.replace("NA", "x"), features=("rate",)
    )
    assert "rate 1 there and 2" in refusal(text + "2025-02-13;10;12;9;11;2\n", features=("rate",))
