"""Dates, zones, timeframes and the labels of bars."""

import pandas as pd
import pytest

from nextbar.timeframes import Timeframe
from tests.files.samples import DAYS, HOURS, assert_bars, epochs, plain, with_line

SPRING = pd.bdate_range("2024-03-01", "2024-04-15")
EVERY_DAY = pd.date_range("2024-03-01", "2024-04-15")
ONE_DAY = pd.Timedelta(days=1)


def at(days, hours, zone):
    return (days + pd.Timedelta(hours=hours)).tz_localize(zone)


def test_day_and_month_are_never_guessed(read, refusal):
    text = plain(DAYS[:5], "{t:%d/%m/%Y}")
    assert "line 2: '02/01/2024'" in refusal(text)
    assert "--dates dmy" in refusal(text)
    assert_bars(read(text, dates="dmy"), DAYS[:5])
    assert_bars(read(plain(DAYS[:5], "{t:%m/%d/%Y}"), dates="mdy"), DAYS[:5])


def test_dates_in_both_orders_are_refused(refusal):
    text = plain(DAYS, "{t:%d/%m/%Y}")
    assert "line 40: '02/23/2024'" in refusal(with_line(text, 40, "02/23/2024,2,2,2,2,1"))
    assert "'15/01/2024' does not have the month first" in refusal(text, dates="mdy")


@pytest.mark.parametrize("stamp", ["2024-02-30", "2024-01-1x", "soon", "", "0024-01-15"])
def test_a_bad_date_names_its_line(refusal, stamp):
    text = with_line(plain(DAYS, "{t:%F}"), 11, f"{stamp},2,2,2,2,1")
    assert f"line 11: '{stamp}'" in refusal(text)


def test_one_bad_date_does_not_turn_days_into_years(refusal):
    text = with_line(plain(DAYS[:15], "{t:%d/%m/%y}"), 14, "32/01/24,2,2,2,2,1")
    assert "line 14: '32/01/24'" in refusal(text)


@pytest.mark.parametrize("month", ["März", "mars", "mar.", "марта"])
def test_months_are_named_in_several_languages(read, month):
    assert_bars(read(plain(SPRING[:9], f"{{t.day}} {month} 2024")), SPRING[:9])


def test_a_spreadsheets_day_numbers_are_dates(read):
    text = plain(HOURS, "#{n}#")
    for n, time in enumerate(epochs(HOURS)):
        text = text.replace(f"#{n}#", f"{time / 86400 + 25569:.8f}")
    assert_bars(read(text))


def test_epochs_may_change_their_unit_but_not_lose_digits(read, refusal):
    text, tenth = plain(stamp="{s}000"), epochs(HOURS)[9]
    assert_bars(read(text.replace(f"{tenth}000", f"{tenth}000000")))
    assert "line 11" in refusal(text.replace(f"{tenth}000", f"{tenth}00"))
    assert "spreadsheet has rounded" in refusal(plain(stamp="{s:.5E}"))


def test_offsets_win_over_the_option_and_naive_stamps_take_it(read):
    moscow = HOURS.tz_localize("Europe/Moscow")
    for stamp in ("{t}", "{t:%F %T} MSK", "{t:%Y%m%d %T} Europe/Moscow", "{s}"):
        found = read(plain(moscow, stamp), timezone="Asia/Tokyo")
        assert_bars(found, moscow)
        assert found.zoned
    found = read(plain(), timezone="Europe/Moscow")
    assert_bars(found, moscow)
    assert not found.zoned


def test_zones_must_exist_and_be_given_on_all_rows_or_none(refusal):
    assert "'Moscow' is not a time zone" in refusal(plain(), timezone="Moscow")
    assert "line 3" in refusal(plain().replace("10:00:00", "10:00:00+03:00", 1))


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("step", ["15min", "h"])
def test_the_repeated_hour_is_told_apart_by_order(read, refusal, step, newest_first):
    times = pd.date_range("2024-11-03 03:00Z", periods=40, freq=step).tz_convert("US/Eastern")
    header, *rows = plain(times, "{t:%F %R}").splitlines()
    text = "\n".join([header, *(rows[::-1] if newest_first else rows)])
    assert_bars(read(text, timezone="America/New_York"), times)
    assert "--timezone" in refusal(text)


def test_a_skipped_hour_shows_that_the_zone_is_wrong(refusal):
    text = plain(pd.date_range("2024-03-10", periods=6, freq="h"))
    assert "line 4: 2024-03-10 02:00 did not exist" in refusal(text, timezone="America/New_York")


@pytest.mark.parametrize("stamp", ["{t}", "{s}"])
@pytest.mark.parametrize("give_zone", [False, True])
@pytest.mark.parametrize(
    ("zone", "hours"),
    [
        *[(zone, 0) for zone in ("Europe/Paris", "Europe/London", "Asia/Tokyo", "US/Eastern")],
        ("Australia/Sydney", 0),
        ("Australia/Sydney", 10),
        ("America/New_York", 9.5),
        ("America/New_York", 16),
        ("America/New_York", -7),
        ("Europe/Berlin", 17.5),
    ],
)
def test_daily_bars_carry_the_markets_date(read, stamp, give_zone, zone, hours):
    text = plain(at(SPRING, hours, zone), stamp)
    assert_bars(read(text, timezone=zone if give_zone else None), SPRING)


def test_days_at_midnight_utc_keep_their_date_in_any_zone(read):
    assert_bars(read(plain(EVERY_DAY, "{s}"), timezone="America/New_York"), EVERY_DAY)


@pytest.mark.parametrize("hours", [11, 13, 16.5])
def test_every_day_at_midday_with_no_zone_is_not_dated_late(read, refusal, hours):
    text = plain(at(EVERY_DAY, hours, None))
    assert "--timezone" in refusal(text)
    assert_bars(read(text, timezone="UTC"), EVERY_DAY)
    assert_bars(read(text, stamps="close"), EVERY_DAY)


def test_a_day_that_opens_in_the_afternoon_counts_to_the_next(read):
    assert_bars(read(plain(at(EVERY_DAY, -8, None)), stamps="open"), EVERY_DAY)


def test_a_day_that_could_be_either_asks_for_the_zone(read, refusal):
    text = plain(at(EVERY_DAY, 0, "Asia/Hong_Kong"), "{s}")
    assert "--timezone" in refusal(text)
    assert_bars(read(text, timezone="Asia/Hong_Kong"), EVERY_DAY)


@pytest.mark.parametrize(
    ("days", "hours", "stamp"),
    [
        (DAYS, 0, "{t:%F}"),
        (DAYS, 0, "{t}"),
        (DAYS, 16, "{t}"),
        (DAYS, 24, "{t}"),
        (EVERY_DAY, 24, "{s}"),
    ],
)
def test_days_stamped_at_their_close(read, days, hours, stamp):
    assert_bars(read(plain(at(days, hours, None), stamp), stamps="close"), days)


@pytest.mark.parametrize(("timeframe", "step"), [(None, 1), (Timeframe.H4, 4)])
def test_a_short_last_bar_opens_at_the_close_before(read, timeframe, step):
    sessions = [(day, hour + 0.5) for day in DAYS[:4] for hour in range(9, 16, step)]
    opens = [day + pd.Timedelta(hours=hour) for day, hour in sessions]
    closes = [day + pd.Timedelta(hours=min(hour + step, 16)) for day, hour in sessions]
    assert_bars(read(plain(closes), stamps="close", timeframe=timeframe), opens)


def test_a_file_can_show_that_it_stamps_closes(read):
    assert_bars(read(plain(HOURS + pd.Timedelta(seconds=3599.999))))
    assert_bars(read(plain(HOURS + pd.Timedelta(hours=1)).replace("time", "close_time")))
    assert_bars(read(plain().replace("time", "open_time"), stamps="close"))


@pytest.mark.parametrize(
    ("days", "stamps"),
    [(0, None), (4, None), (-1, "open"), (4, "open"), (6, "close"), (7, "close")],
)
def test_weeks_carry_their_monday(read, days, stamps):
    mondays = pd.date_range("2024-01-01", periods=9, freq="7D")
    found = read(plain(mondays + days * ONE_DAY, "{t:%F}"), stamps=stamps)
    assert_bars(found, mondays)
    assert found.timeframe == "1wk"


@pytest.mark.parametrize("timeframe", Timeframe)
def test_the_timeframe_is_found_despite_missing_bars(read, timeframe):
    times = pd.date_range("2024-01-01", periods=40, freq=f"{timeframe.seconds}s")
    text = plain(times.delete([3, 9, 10, 20, 22, 24]))
    assert read(text).timeframe == read(text, timeframe=timeframe).timeframe == timeframe


@pytest.mark.parametrize("given", Timeframe)
@pytest.mark.parametrize("real", [Timeframe.M10, Timeframe.H1, Timeframe.D1, Timeframe.W1])
def test_a_timeframe_that_contradicts_the_file_is_refused(refusal, real, given):
    text = plain(pd.date_range("2024-01-01", periods=20, freq=f"{real.seconds}s"))
    if given != real:
        assert f"not {given}" in refusal(text, timeframe=given)


@pytest.mark.parametrize(
    ("step", "rows", "cause"),
    [("3min", 9, "3 minutes"), ("MS", 9, "days apart"), ("h", 1, "one bar")],
)
def test_unknown_timeframes_can_still_be_listed(read, refusal, step, rows, cause):
    times = pd.date_range("2024-01-01", periods=rows, freq=step)
    assert cause in refusal(plain(times))
    found = read(plain(times), infer=False)
    assert_bars(found, times)
    assert found.timeframe is None


def test_quotes_and_finer_bars_among_the_bars_are_refused(refusal):
    quote = HOURS[-1] + pd.Timedelta(seconds=754)
    assert "line 62" in refusal(plain([*HOURS, quote]))
    finer = pd.date_range(HOURS[-1], periods=4, freq="5min")[1:]
    assert "falls inside another bar" in refusal(plain([*HOURS, *finer]))
