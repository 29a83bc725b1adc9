"""Real exports, against their manifest and against clean copies of the same bars."""

import numpy as np
import pandas as pd
import pytest

from nextbar.files import FileOptions, read_bars
from tests.support.shared import DATA, needs_data

pytestmark = needs_data


def test_every_file_has_the_rows_and_the_timeframe_in_the_manifest():
    manifest = pd.read_csv(DATA / "MANIFEST.csv")
    files = manifest[manifest.file.str.match("bars/|exports/")]
    assert len(files) > 40
    for file in files.itertuples():
        found = read_bars(DATA / file.file)
        rows = int(file.rows) - 5 * ("null_rows" in file.file)
        assert (file.file, len(found.bars), found.timeframe) == (file.file, rows, file.timeframe)
        assert found.symbol in (None, file.symbol)


@pytest.mark.parametrize(
    ("export", "clean", "options"),
    [
        ("finam_comma_daily", "ROSN_1d", {}),
        (
            "finam_comma_hourly_close_stamped",
            "ROSNFUT_1h",
            {"timezone": "Europe/Moscow", "stamps": "close"},
        ),
        ("finam_semicolon_15m", "RTSI_15m", {"timezone": "Europe/Moscow"}),
        ("histdata_ascii", "EURUSD_1m", {"timezone": "Etc/GMT+5"}),
        ("investing_en", "BTCUSD_1d", {}),
        ("tradingview_epoch", "SPY_5m", {}),
    ],
)
def test_exports_equal_their_clean_copies(export, clean, options):
    bars = read_bars(DATA / f"exports/{export}.csv", FileOptions(**options)).bars
    copy = read_bars(DATA / f"bars/{clean}.csv.gz").bars
    copy = copy[np.isin(copy.time, bars.time)]
    np.testing.assert_array_equal(bars.time, copy.time)
    np.testing.assert_allclose(bars.values[:, :4], copy.values[:, :4])


def test_apples_splits_are_pointed_out():
    (note,) = read_bars(DATA / "bars/AAPL_1d.csv.gz").notes
    assert all(day in note for day in ("2000-06-21", "2005-02-28", "2014-06-09", "2020-08-31"))
    assert "2020-08-31" in read_bars(DATA / "bars/AAPLCFD_15m.csv.gz").notes[0]
    assert read_bars(DATA / "bars/ROSN_1d.csv.gz").notes == ()
