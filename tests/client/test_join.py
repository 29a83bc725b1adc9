from io import StringIO

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextbar.client import join
from nextbar.errors import NextbarError

START = pd.Timestamp("2024-07-01", tz="UTC")


def history(timeframe="1h", length="1h", delay="2s", count=6):
    """Row n has `close` n, and was made from the bar that opened n bars after the start."""
    opens, length = pd.date_range(START, periods=count, freq=length), pd.Timedelta(length)
    times = {"bar_time": opens, "target_time": opens + length, "expires_at": opens + 2 * length}
    times["issued_at"] = opens + length + pd.Timedelta(delay)
    return pd.DataFrame(
        {"symbol": "X", "timeframe": timeframe, **times, "close": range(count), "signal": 1}
    )


def candles(start, length, count):
    return pd.DataFrame({"Close": 1.0}, pd.date_range(start, periods=count, freq=length))


def rows(joined):
    return joined["nextbar_close"].fillna(-1).tolist()


def test_on_the_same_grid_a_candle_gets_the_row_made_from_it():
    table = candles(START.tz_convert("Asia/Tokyo"), "1h", 8).reset_index(names="date")
    joined = join(table, history(), "1h")
    assert rows(joined) == [0, 1, 2, 3, 4, 5, -1, -1]
    assert joined["nextbar_signal"].tolist() == [1] * 6 + [0] * 2
    assert join(joined, history(), "1h").equals(joined)


def test_a_finer_candle_never_sees_the_bar_that_it_is_part_of():
    assert rows(join(candles(START, "30min", 6), history(delay="11s"), "30m")) == [
        -1,
        -1,
        0,
        -1,
        1,
        -1,
    ]
    assert rows(join(candles(START, "30min", 6), history(), "30m")) == [-1, 0, 0, 1, 1, 2]
    replayed = history(delay="0s")
    assert rows(join(candles(START, "30min", 6), replayed, "30m")) == [-1, 0, 0, 1, 1, 2]


@given(minutes=st.integers(1, 300), offset=st.integers(1, 59), delay=st.integers(0, 4_000))
def test_on_any_other_grid_a_row_was_issued_and_unexpired_at_the_close(minutes, offset, delay):
    table = candles(START + pd.Timedelta(minutes=offset, seconds=1), f"{minutes}min", 40)
    issued = history(delay=f"{delay}s", count=30)
    joined = join(table, issued, f"{minutes}m", wait_seconds=0)
    for close, row in zip(table.index + pd.Timedelta(minutes=minutes), rows(joined), strict=True):
        current = issued[(issued["issued_at"] <= close) & (close < issued["expires_at"])]
        assert row == (current["close"].iloc[-1] if len(current) else -1)


def test_daily_candles_join_by_their_own_date():
    paris = candles(pd.Timestamp("2024-07-02", tz="Europe/Paris"), "1D", 2)
    assert rows(join(paris, history("1d", "1D"), "1d")) == [1, 2]
    assert rows(join(paris.tz_localize(None), history("1d", "1D"), "1d")) == [1, 2]


def test_what_would_need_a_guess_is_refused():
    with pytest.raises(NextbarError, match="no zone"):
        join(candles("2024-07-01", "1h", 3), history(), "1h")
    daily = candles(START, "1D", 1)
    with pytest.raises(NextbarError, match="give `closes`"):
        join(daily, history(), "1d")
    assert rows(join(daily, history(), "1d", closes=daily.index + pd.Timedelta("3.5h"))) == [2]


def test_horizons_are_joined_one_at_a_time():
    longer = history().assign(horizon=5, close=range(10, 16))
    longer["ends_at"] = longer["expires_at"] + pd.Timedelta("4h")
    mixed, table = pd.concat([history(), longer]), candles(START, "1h", 2)
    with pytest.raises(NextbarError, match="horizons 1, 5; pick one"):
        join(table, mixed, "1h")
    with pytest.raises(NextbarError, match="no horizon 20, only 1, 5"):
        join(table, mixed, "1h", horizon=20)
    both = join(join(table, mixed, "1h", horizon=1), mixed, "1h", horizon=5, prefix="five_")
    assert (rows(both), both["five_close"].tolist()) == ([0, 1], [10, 11])
    assert (both["five_ends_at"] - both["nextbar_ends_at"] == pd.Timedelta("4h")).all()


def test_a_csv_from_before_horizons_is_for_the_next_bar():
    saved = pd.read_csv(StringIO(history().to_csv(index=False)))
    joined = join(candles(START, "1h", 2), saved, "1h")
    assert (rows(joined), joined["nextbar_horizon"].tolist()) == ([0, 1], [1, 1])
    assert joined["nextbar_ends_at"].equals(joined["nextbar_expires_at"])


def test_no_history_means_no_signal():
    assert join(candles(START, "1h", 2), history(count=0), "1h")["nextbar_signal"].tolist() == [
        0,
        0,
    ]
