"""Exports that need more than the usual names and containers."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from nextbar.errors import NextbarError
from nextbar.files import loading, read_bars, table
from nextbar.settings import Input, SeriesSettings
from nextbar.sources.file import options_of
from tests.files.samples import HEADER, HOURS, assert_bars, plain, values, written


def frame(index=HOURS):
    return pd.DataFrame(values(len(index)), index.rename("time"), HEADER.split(",")[1:])


def workbook():
    buffer = io.BytesIO()
    frame().to_excel(buffer, startrow=2)
    return buffer.getvalue()


def test_json_zstd_and_workbooks_are_read(read, refusal):
    candles = [[int(t.timestamp()) * 1000, *row] for t, *row in frame().itertuples()]
    packed = pa.compress(plain().encode(), "zstd", asbytes=True)
    records = frame().reset_index().to_json(orient="records", date_format="iso")
    for content in (json.dumps(candles), records, packed, workbook()):
        assert_bars(read(content))
        assert "save it again" in refusal(content[:-20])


def test_they_keep_to_the_limits(refusal, monkeypatch):
    monkeypatch.setattr(table, "MAX_CELLS", 100)
    assert "cells" in refusal(workbook())
    assert "cells" in refusal(json.dumps([{str(key): 1} for key in range(20)]))
    bomb = pa.compress(b"0" * 2**24, "zstd", asbytes=True) * (loading.MAX_BYTES // 2**24 + 1)
    assert "512 MiB" in refusal(bomb)


@pytest.mark.parametrize("scale", [1, 10**9])
def test_databentos_prices_are_billionths_unless_they_have_decimals(read, scale):
    bars = frame().rename_axis("ts_event")
    prices = bars.iloc[:, :4] if scale == 1 else (bars.iloc[:, :4] * scale).round().astype(int)
    assert_bars(read(bars.assign(**prices).to_csv()))


def test_a_uuid_is_not_a_date(read):
    assert_bars(read(written("", "12decd34-1a2b-4c3d-8e4f-5a6b7c8d9e0f;{t};{o};{c};{h};{l};{v};")))


def test_columns_with_other_names_can_be_named(read, refusal):
    row = "{t},{o},{h},{l},{c},{v}"
    assert_bars(read(written("time,mid_o,mid_h,mid_l,mid_c,volume", row)))
    text = written("at,open,high,low,tradePrice,qty", row)
    assert "--columns close=NAME" in refusal(text)
    assert_bars(read(text, columns={"close": "tradeprice", "volume": "qty", "time": "at"}))
    assert "no column 'x'. Its columns are 'at', 'open'" in refusal(text, columns={"close": "x"})
    swapped = written("time,close,high,low,open,volume", row)
    assert_bars(read(swapped, columns={"open": "close", "close": "open"}))
    with pytest.raises(ValueError, match="'time', 'open'"):
        SeriesSettings(symbol="X", columns={"clsoe": "x"})


def test_without_a_header_the_first_row_sets_the_layout(refusal):
    lines = written("", "{t},{o},{h},{l},{c},{v}").strip().splitlines()
    assert "line 3: " in refusal("\n".join(lines[:2] + [f"{line},7" for line in lines[2:]]))


def test_a_calendar_shows_stamps_at_the_close(read, refusal):
    options = {"timezone": "America/New_York", "calendar": "XNYS"}
    quarters = pd.date_range("2025-01-13", "2025-01-18", freq="15min")
    closes, opens = (quarters[quarters.indexer_between_time(t, "16:00")] for t in ("9:45", "9:30"))
    assert "--stamps close" in refusal(frame(closes).to_csv(), **options)
    last = read(frame(closes).to_csv(), stamps="close", **options).bars.time[-1]
    assert last == pd.Timestamp("2025-01-17T20:45Z").timestamp()
    assert len(read(frame(opens).to_csv(), **options).bars) == len(opens)  # with an auction's bar
    believed = read(frame(closes).to_csv(), stamps="open", **options).bars.time[-1]
    assert believed == pd.Timestamp("2025-01-17T21:00Z").timestamp()


@pytest.mark.parametrize(
    ("low", "cause"), [(-8, "above zero"), (0, "above zero"), (900, "enclose")]
)
def test_a_few_unusable_rows_are_dropped_and_many_refused(read, refusal, low, cause):
    days = pd.date_range("2020-01-01", periods=1000, name="time")
    bars = pd.DataFrame({"open": 10, "high": 12, "low": 9, "close": 11, "n": range(1000)}, days)
    bars.loc[days[[5, 9]], "low"] = low
    found = read(bars.to_csv(), features=("n",))
    assert found.bars.features["n"].tolist() == np.delete(np.arange(1000), [5, 9]).tolist()
    (note,) = found.notes
    assert note.startswith("Dropped 2 rows")
    assert cause in note
    bars.loc[days[20 : 29 if cause == "enclose" else 21], "low"] = low
    assert cause in refusal(bars.to_csv())


def test_closes_alone_are_an_input_and_not_a_series(tmp_path):
    path = tmp_path / "oil.csv"
    path.write_text("observation_date,OIL\n2025-02-10,70.5\n2025-02-11,.\n2025-02-12,71.25\n")
    place = {"symbol": "OIL", "source": "file", "path": path}
    assert read_bars(path, options_of(Input(**place))).bars.close.tolist() == [70.5, 71.25]
    with pytest.raises(NextbarError, match="A bar needs all four"):
        read_bars(path, options_of(SeriesSettings(**place)))
