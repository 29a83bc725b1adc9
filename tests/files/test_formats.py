"""Containers, limits, growing files and damage."""

import gzip
import io
import os
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nextbar.errors import NextbarError
from nextbar.files import MAX_BYTES, read_bars
from nextbar.timeframes import Timeframe
from tests.files.samples import DAYS, HEADER, HOURS, assert_bars, plain, values, written
from tests.files.test_platforms import DAILY, HOURLY


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def columnar(kind, index):
    buffer = io.BytesIO()
    frame = pd.DataFrame(values(len(index)), index, HEADER.split(",")[1:])
    getattr(frame, f"to_{kind}")(buffer)
    return buffer.getvalue()


def test_archives_are_unpacked(read, refusal):
    assert_bars(read(gzip.compress(plain().encode())))
    assert_bars(read(gzip.compress(plain().encode()) + bytes(50)))
    assert_bars(read(zipped(**{"a.csv": plain(), "__MACOSX/._a.csv": "x"})))
    assert "holds 2 files" in refusal(zipped(a=plain(), b=plain()))
    assert "Save the sheet as CSV" in refusal(zipped(**{"[Content_Types].xml": ""}))
    assert "cannot be unpacked" in refusal(gzip.compress(plain().encode())[:-30])


@pytest.mark.parametrize("kind", ["parquet", "feather"])
@pytest.mark.parametrize(
    ("index", "times"),
    [
        (HOURS, HOURS),
        (HOURS.tz_localize("UTC").tz_convert("Asia/Tokyo").rename("date"), HOURS),
        (pd.Index(HOURS.as_unit("ms").asi8, name="timestamp"), HOURS),
        (DAYS.tz_localize("Europe/Paris"), DAYS),
        (pd.Index(DAYS.date, name="Date"), DAYS),
    ],
)
def test_parquet_and_feather(read, kind, index, times):
    assert_bars(read(columnar(kind, index)), times)


def test_a_stored_zone_that_does_not_exist_is_named(refusal):
    data = columnar("feather", HOURS.tz_localize("Asia/Tokyo")).replace(b"Tokyo", b"Tokio")
    assert "'Asia/Tokio' is not a time zone" in refusal(data)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(NextbarError, match=r"absent\.csv: it cannot be read"):
        read_bars(tmp_path / "absent.csv")


def test_content_past_the_limits_is_refused(tmp_path, refusal):
    assert "512 MiB" in refusal(gzip.compress(b"0" * 2**24, 1) * (MAX_BYTES // 2**24 + 1))
    wide = written(HEADER + ",x" * 2000, "{t},{o},{h},{l},{c},{v}", HOURS[:2])
    assert "cells" in refusal(wide + "\n" * 60_000 + wide)
    os.truncate(tmp_path / "bars.csv", MAX_BYTES + 1)
    with pytest.raises(NextbarError, match="512 MiB"):
        read_bars(tmp_path / "bars.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_growing_file_shows_only_whole_lines(read, encoding):
    data = plain(HOURS[:3]).encode(encoding)
    for size in range(len(data) + 1):
        bars = read(data[:size], growing=True, timeframe=Timeframe.H1).bars
        whole = max(data[:size].decode(encoding, "ignore").count("\n") - 1, 0)
        np.testing.assert_array_equal(bars.values, values(3)[:whole])


SAMPLES = [
    *(written(*layout, HOURS[:18]).encode() for layout in HOURLY.values()),
    *(written(*layout, DAYS[:12]).encode() for layout in DAILY.values()),
    plain(HOURS[:5].tz_localize("Asia/Tokyo")).encode("utf-16"),
    gzip.compress(plain().encode(), mtime=0),
    zipped(a=plain()),
    columnar("parquet", HOURS.tz_localize("Asia/Tokyo")),
    columnar("feather", HOURS.tz_localize("Asia/Tokyo")),
]
PIECES = st.sampled_from(
    [*(bytes([b]) for b in b'\n\r\t",;.:-+/ 09eTZ\0\xff'), b"", b"9" * 25, b"1e308", b"1e-320"]
)
EDITS = st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 1, 4, 30, 10**6]), PIECES | st.binary())
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "timezone": st.just("America/New_York"),
        "stamps": st.just("close"),
        "dates": st.just("mdy"),
        "timeframe": st.sampled_from(Timeframe),
        "growing": st.just(True),
        "infer": st.just(False),
    },
)


@settings(
    max_examples=500,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.sampled_from(SAMPLES), st.lists(EDITS, min_size=1, max_size=3), OPTIONS)
def test_damage_gives_sound_bars_or_a_message(read, data, edits, options):
    for where, length, piece in edits:
        start = int(where * len(data))
        data = data[:start] + piece + data[start + length :]
    try:
        bars = read(data, **options).bars
    except NextbarError:
        return
    prices = bars.values[:, :4]
    assert (np.diff(bars.time) > 0).all()
    assert (np.isfinite(prices) & (prices > 0)).all()
    assert (prices[:, 1] == prices.max(axis=1)).all()
    assert (prices[:, 2] == prices.min(axis=1)).all()
