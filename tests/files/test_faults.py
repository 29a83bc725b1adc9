"""What is mended, what is pointed out and what is refused."""

import numpy as np
import pandas as pd
import pytest

from tests.files.samples import DAYS, HEADER, HOURS, assert_bars, plain, with_line, written


def line_5(cells):
    return with_line(plain(), 5, f"{HOURS[3]},{cells}")


def three_days(prices, separator=";"):
    rows = [[f"{day:%F}", *[price] * 4] for day, price in zip(DAYS, prices, strict=False)]
    return "\n".join(separator.join(row) for row in [HEADER.split(",")[:5], *rows])


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("1500,1510,1490,abc,1", "the close 'abc' is not a number"),
        ("1500,inf,1490,1500,1", "the high 'inf' is not a number"),
        ('"1500,5",1510,1490,1500,1', "the open '1500,5' is not a number"),
        ("1500,1510,1490,1500,-7", "the volume '-7' is negative"),
        ("1500,1510,1490,1500,lots", "the volume 'lots' is not a number"),
        ("1500,1510,1490,1700,1", "do not enclose the open 1500 and the close 1700"),
        ("1500,1499,1501,1500,1", "do not enclose"),
        ("1,500,1,510,1,490,1,500,1", "goes past the file's 6 columns"),
        ('1500,1510,1490,1500,"1', "is not closed"),
        ('1500,"1510,1490,1500,1', "is not closed"),
    ],
)
def test_a_wrong_row_names_its_line_and_cause(refusal, cells, cause):
    message = refusal("A title\n\n" + line_5(cells))
    assert "line 7: " in message
    assert cause in message


@pytest.mark.parametrize(
    "cells",
    [
        "null,null,null,null,null",
        ",,,,",
        "0,0,0,0,0",
        "-,-,-,-,-",
        "0.24 Dividend",
        "1500,1510,1490,NaN,0",
    ],
)
def test_rows_without_prices_are_dropped_and_counted(read, cells):
    found = read(line_5(cells))
    assert len(found.bars) == len(HOURS) - 1
    assert found.notes == (
        "Dropped 1 row without prices (the first at line 5), dated '2024-01-12 12:00:00'.",
    )


@pytest.mark.parametrize("volume", ["", ",", ",-", ",n/a", ",-1"])
def test_an_unknown_volume_is_nan(read, volume):
    volumes = read(line_5("1500,1510,1490,1500" + volume)).bars.values[:, 4]
    assert np.flatnonzero(np.isnan(volumes)).tolist() == [3]


def test_a_high_slightly_inside_is_widened(read):
    found = read(line_5("1500,1505,1490,1506,1"))
    assert found.bars.values[3].tolist() == [1500, 1506, 1490, 1506, 1]
    assert "Widened the high or low of 1 bar" in found.notes[0]


def test_columns_under_the_wrong_names_are_not_widened_into_shape(refusal):
    assert "do not enclose" in refusal(written(HEADER, "{t},{h},{o},{l},{c},{v}"))


def test_conflicting_duplicates_name_both_lines(refusal):
    message = refusal(plain() + f"{HOURS[3]},1500,1510,1490,1500,1\n")
    assert "line 62: the bar of '2024-01-12 12:00:00' is also at line 5" in message


def test_mixed_symbols_are_refused(refusal):
    text = written(HEADER + ",symbol", "{t},{o},{h},{l},{c},{v},A")
    assert "line 62: the file mixes the symbols 'A' and 'B'" in refusal(
        text + f"{HOURS[0]},2,2,2,2,1,B\n"
    )
    wide = "Price,Close,Close,High,High,Low,Low,Open,Open\nTicker" + ",A,B" * 4
    assert "line 2: the file mixes" in refusal(written(wide, "{t}" + ",{c}" * 8))


def test_joined_files_must_agree_on_their_columns(refusal):
    other = written("time,close,high,low,open,volume", "{t},{c},{h},{l},{o},{v}", DAYS)
    assert "line 62: a second header has 'close' where the open was" in refusal(plain() + other)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows with prices"),
        (HEADER, "no rows with prices"),
        (
            "<html>\n<body>Too many requests</body>",
            "line 1: '<html>' does not begin a file of bars",
        ),
        (written("time,price,size", "{t},{c},{v}"), "no column for the open, high, low"),
        (written("Date,Open,High,Low,Adj Close", "{t},{o},{h},{l},{c}"), "no column for the close"),
        (written("time,a,b,d,e", "{t},{o},{h},{l},{c}"), "line 1: the header 'time, a, b, d, e'"),
        (written("open,high,low,close", "{o},{h},{l},{c}"), "no column for the time"),
        (written("", "{t},{o},{h},{l},{c}", DAYS[:9]).replace(".", ","), "not one bar's prices"),
    ],
)
def test_files_that_are_not_bars_are_refused(refusal, content, cause):
    assert cause in refusal(content)


@pytest.mark.parametrize(
    ("prices", "separator", "closes"),
    [
        (["1.234", "1.235", "1.24"], ";", [1.234, 1.235, 1.24]),
        (["1,234", "1,235", "1,24"], ";", [1.234, 1.235, 1.24]),
        (["1.234", "1.235", "1.236,5"], ";", [1234, 1235, 1236.5]),
        (["1.002", "998", "1.001"], ";", [1002, 998, 1001]),
        (["1,002", "998", "1,001"], "\t", [1002, 998, 1001]),
        (["110,002", "110", "109,998"], ";", [110.002, 110, 109.998]),
        (["110.123", "110.124", "110.125"], ",", [110.123, 110.124, 110.125]),
        (["1'234.5", "1 235", "1,23,456"], ";", [1234.5, 1235, 123456]),
    ],
)
def test_the_decimal_mark_is_settled_by_all_prices(read, prices, separator, closes):
    assert read(three_days(prices, separator)).bars.close.tolist() == closes


@pytest.mark.parametrize(("mark", "as_point", "as_comma"), [(",", 1234, 1.234), (".", 1.234, 1234)])
def test_an_ambiguous_decimal_mark_is_asked_for(read, refusal, mark, as_point, as_comma):
    text = three_days([f"1{mark}234"] * 3)
    assert f"line 2: the mark in '1{mark}234'" in refusal(text)
    assert read(text, decimal="point").bars.close[0] == as_point
    assert read(text, decimal="comma").bars.close[0] == as_comma


def test_a_jump_between_bars_is_pointed_out_and_left(read):
    found = read(three_days(["400", "100", "101"]))
    assert found.bars.close.tolist() == [400, 100, 101]
    assert "2024-01-03 (-75%)" in found.notes[0]


@pytest.mark.parametrize("opening", ["1", "9000"])
def test_old_opens_far_outside_their_range_are_dropped_and_counted(read, opening):
    days = pd.bdate_range("2000-01-03", periods=5000)
    rows = [line.split(",") for line in plain(days).splitlines()]
    for row in rows[101:1001:60]:
        row[1] = opening
    found = read("\n".join(map(",".join, rows)))
    assert len(found.bars) == 4985
    assert "Dropped 15 rows whose high and low do not enclose" in found.notes[0]


def test_many_prices_below_zero_are_counted_and_dated(refusal):
    message = refusal(three_days(["-3", "-2", "-1.5", "-1", *["2"] * 20]))
    assert "in 4 rows (the first at line 2), dated from '2024-01-02' to '2024-01-05'" in message
    assert "by ratio" in message


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("stamp", ["{t}", "{t:%F,%R}"])
def test_a_value_that_comes_before_the_volume_midway_is_refused(refusal, read, stamp, newest_first):
    early = written("", stamp + ",{o},{h},{l},{c},{v},")
    late = written("", stamp + ",{o},{h},{l},{c},7,{v}")
    lines = early.splitlines()[:40] + late.splitlines()[40:]
    assert "one more value" in refusal("\n".join(lines[::-1] if newest_first else lines))
    assert_bars(read(early))


@pytest.mark.parametrize(("name", "hours"), [("Kline open time", 0), ("Kline Close time", 1)])
def test_binances_names_for_times_are_known_after_row_numbers(read, name, hours):
    header = f",{name},Open price,High price,Low price,Close price,Volume"
    times = HOURS + pd.Timedelta(hours=hours)
    assert_bars(read(written(header, "{n},{s}000,{o},{h},{l},{c},{v}", times)))


def test_a_clean_file_has_no_notes(read):
    found = read(plain())
    assert_bars(found)
    assert found.notes == ()
