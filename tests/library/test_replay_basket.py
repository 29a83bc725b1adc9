import pandas as pd
import pytest

import nextbar
from nextbar.bars import COLUMNS
from nextbar.sources.simulated import simulated_bars


def frame(count, seed):
    bars = simulated_bars(count, seed=seed)
    return pd.DataFrame(bars.values, pd.to_datetime(bars.time, unit="s", utc=True), COLUMNS)


def test_a_basket_gives_the_rows_of_each_series_and_horizon_alone(tmp_path):
    frames, out = {"B": frame(260, 1), "A": frame(60, 2), "C": frame(90, 3)}, tmp_path / "rows.csv"
    frames["C"].to_csv(tmp_path / "other.csv", index_label="time")
    rows = nextbar.replay(frames | {"C": tmp_path / "other.csv"}, horizon=[20, 1, 20], out=out)
    groups = rows.groupby(["symbol", "horizon"], sort=False)
    assert [key for key, _ in groups] == [(symbol, n) for symbol in "BAC" for n in (1, 20)]
    for (symbol, horizon), found in groups:
        alone = nextbar.replay(frames[symbol], symbol=symbol, horizon=int(horizon))
        pd.testing.assert_frame_equal(found.reset_index(drop=True), alone)
    shown = ["symbol", "horizon", "close", "volatility"]
    pd.testing.assert_frame_equal(pd.read_csv(out)[shown], rows[shown])


def test_frames_without_names_are_told_apart():
    rows = nextbar.replay([frame(50, 1), frame(50, 2)], horizon=[3, 7])
    assert rows["symbol"].tolist() == ["DataFrame (1)"] * 2 + ["DataFrame (2)"] * 2
    assert rows["horizon"].tolist() == [3, 7, 3, 7]


@pytest.mark.parametrize(
    ("count", "horizon", "message"),
    [(0, 1, "basket is empty"), (1, [], "horizons is empty"), (2, [1, 5], "of one horizon")],
)
def test_what_cannot_be_replayed_is_named(tmp_path, count, horizon, message):
    with pytest.raises(nextbar.NextbarError, match=message):
        nextbar.replay([frame(60, 1)] * count, horizon=horizon, report=tmp_path / "report.html")
    assert not list(tmp_path.iterdir())
