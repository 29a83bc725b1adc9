import pandas as pd
import pytest

from nextbar.client import Client
from nextbar.client.frames import as_bars
from nextbar.errors import NextbarError
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import HOUR
from tests.files.test_frames import download
from tests.support.programs import free_port
from tests.support.running import TOKEN, pushed, serving, settings_for


def test_ccxts_candles_and_yfinances_downloads_are_stored(tmp_path, clock):
    bars = simulated_bars(8)
    clock.now = int(bars.time[-1]) + HOUR
    candles = [
        [t * 1000, *row] for t, row in zip(bars.time.tolist(), bars.values.tolist(), strict=True)
    ]
    settings = settings_for(tmp_path, pushed("X"), pushed("Y"), port=free_port())
    with serving(settings, clock) as served, Client(served.url, TOKEN) as service:
        service.push("X", "1h", candles)
        stored = service.bars("X", "1h")
        service.push("Y", "1h", stored.set_axis(download("Y").columns, axis=1))
        assert stored.to_numpy().tolist() == bars.values.tolist()
        assert service.bars("Y", "1h").equals(stored)


def test_a_daily_download_needs_no_zone(tmp_path, clock):
    frame = download("SPY")
    clock.now = int(frame.index[-1].timestamp()) + 72 * HOUR
    settings = settings_for(tmp_path, pushed("X", "1d"), port=free_port())
    with serving(settings, clock) as served, Client(served.url, TOKEN) as service:
        service.push("X", "1d", frame)
        assert service.bars("X", "1d").index.tz_localize(None).tolist() == frame.index.tolist()


def test_a_frame_may_have_epochs_and_empty_rows():
    rows = [[1739257200000, 1, 2, 1, 2], [1739257260000, None, None, None, None]]
    (sent,) = as_bars(pd.DataFrame(rows, columns=["timestamp", "open", "high", "low", "close"]))
    assert (sent["time"], sent["close"]) == ("2025-02-11T07:00:00+00:00", 2)


def test_named_features_go_along():
    frame = download("SPY")
    frame["Flag", ""], frame["other", ""] = [True, None, False, -2.5], "x"
    sent = as_bars(frame[::-1], ["flag"])
    assert [bar["flag"] for bar in sent] == [1, None, 0, -2.5]
    assert list(sent[0]) == ["time", "open", "high", "low", "close", "volume", "flag"]
    assert as_bars([[0, 1, 2, 1, 2, 5, -0.5]], ["rate"])[0]["rate"] == -0.5
    for bars, features, cause in [
        (frame, ["rate"], "no column rate"),
        (frame, ["other"], "must hold numbers"),
        (download("SPY", "QQQ"), [], "mixes SPY, QQQ"),
        ([[0, 1, 2]], [], "needs time, open"),
    ]:
        with pytest.raises(NextbarError, match=cause):
            as_bars(bars, features)
