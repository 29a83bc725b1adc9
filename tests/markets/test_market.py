import subprocess
import sys
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from nextbar.errors import NextbarError
from nextbar.markets import Market, market_of
from nextbar.markets.calendars import OWN
from nextbar.sources.yahoo_exchanges import EXCHANGES
from nextbar.timeframes import DAY, Timeframe
from tests.support.clock import at

# calendar, timeframe, label; then, in UTC, its close and the next bar's open and close
CASES = {
    "mid-session": "XNYS 5m 2025-03-04T15:00 15:05 2025-03-04T15:05 15:10",
    "short last bar": "XNYS 1h 2025-03-04T20:30 21:00 2025-03-05T14:30 15:30",
    "before a short bar": "XNYS 4h 2025-03-04T14:30 18:30 2025-03-04T18:30 21:00",
    "clocks change": "XNYS 4h 2025-03-07T18:30 21:00 2025-03-10T13:30 17:30",
    "bars on the full hour": "XNYS 1h 2025-03-04T20:00 21:00 2025-03-05T14:30 15:00",
    "holiday, then half day": "XNYS 1d 2025-11-26T00:00 21:00 2025-11-28T14:30 18:00",
    "half day": "XNYS 1h 2025-11-28T17:30 18:00 2025-12-01T14:30 15:30",
    "after hours": "XNYS 1h 2025-03-04T22:00 23:00 2025-03-05T14:30 15:00",
    "into lunch": "XTKS 1h 2025-03-04T02:00 02:30 2025-03-04T03:30 04:00",
    "over lunch": "XTKS 5m 2025-03-04T02:25 02:30 2025-03-04T03:30 03:35",
    "Easter": "XLON 1d 2025-04-17T00:00 15:30 2025-04-22T07:00 15:30",
    "a quarter past": "XBOM 30m 2025-03-04T09:45 10:00 2025-03-05T03:45 04:15",
    "futures' pause": "CMES 1h 2025-03-04T21:00 22:00 2025-03-04T23:00 00:00",
    "currencies' weekend": "FX 5m 2025-03-07T21:55 22:00 2025-03-09T21:00 21:05",
    "crypto's weekend": "24/7 4h 2025-03-07T20:00 00:00 2025-03-08T00:00 04:00",
    "past the calendar's end": "XSHG 1d 2041-03-08T00:00 07:00 2041-03-11T01:30 07:00",
    "before its start": "XTKS 1d 1985-03-08T00:00 06:00 1985-03-11T00:00 06:00",
    "centuries on": "XNYS 1h 2325-11-27T20:30 21:00 2325-11-30T14:30 15:30",
}


def times(*texts):
    return np.array([at(text + "Z") for text in texts])


def first_at(hour, after):
    return after + (at(f"1970-01-01T{hour}Z") - after - 1) % DAY + 1


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_bar_closes_and_the_next_opens_when_the_market_does(case):
    calendar, timeframe, label, close, next_open, next_close = case.split()
    market, timeframe = market_of(zone=None, calendar=calendar), Timeframe(timeframe)
    label, next_open = times(label), times(next_open)
    assert market.close_times(label, timeframe) == first_at(close, label)
    assert market.next_bars(label, timeframe) == (next_open, first_at(next_close, next_open))


def test_a_week_runs_from_its_first_session_to_its_last():
    london, week = Market("Europe/London", "XLON"), times("2025-04-14T00:00")
    assert london.open_times(week, Timeframe.W1) == times("2025-04-14T07:00")
    assert london.close_times(week, Timeframe.W1) == times("2025-04-17T15:30")
    following = (times("2025-04-22T07:00"), times("2025-04-25T15:30"))
    assert london.next_bars(week, Timeframe.W1) == following


def test_a_session_may_open_before_its_date_does_in_utc():
    sydney = market_of(zone=None, calendar="XASX")
    assert sydney.open_times(times("2022-01-13T00:00"), Timeframe.D1) == times("2022-01-12T23:00")


@pytest.mark.parametrize("calendar", [None, "XNYS"])
def test_a_day_of_unknown_hours_lasts_until_local_midnight(calendar):
    market, sunday = Market("America/New_York", calendar), times("2025-03-09T00:00")
    assert market.open_times(sunday, Timeframe.D1) == times("2025-03-09T05:00")
    assert market.close_times(sunday, Timeframe.D1) == times("2025-03-10T04:00")


def test_with_unknown_hours_the_next_bar_follows_straight_after():
    labels = at("2025-03-08T00:15Z") + 3600 * np.arange(72)
    opens, closes = Market("America/New_York").next_bars(labels, Timeframe.H4)
    assert (opens == labels + 4 * 3600).all()
    assert (closes == labels + 8 * 3600).all()


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "Europe/Moscow"])
def test_local_times_are_those_of_the_zone_database(zone):
    instants = np.random.default_rng(0).integers(-(10**9), 3 * 10**9, 500)
    instants = np.append(instants, at("2025-03-09T07:00Z") + np.array([-1, 0]))
    offsets = [datetime.fromtimestamp(t, ZoneInfo(zone)).utcoffset() for t in instants.tolist()]
    expected = instants + [offset.total_seconds() for offset in offsets]
    assert (Market(zone).local_times(instants, Timeframe.M1) == expected).all()
    assert (Market(zone).local_times(instants, Timeframe.D1) == instants).all()


@pytest.mark.parametrize("calendar", ["XTKS", "XSHG", "FX"])
@pytest.mark.parametrize("timeframe", [Timeframe.H4, Timeframe.D1, Timeframe.W1])
def test_a_bar_gets_the_same_answer_alone_as_among_others(calendar, timeframe):
    market = market_of(zone=None, calendar=calendar)
    edges = times("2019-12-20T00:00", "2027-12-31T00:00")  # of the tables, and of a calendar
    labels = (edges[:, None] + timeframe.seconds * np.arange(-30, 30)).ravel()
    opens, closes = market.next_bars(labels, timeframe)
    assert (market.close_times(labels, timeframe) <= closes).all()
    assert (opens < closes).all()
    for row in range(len(labels)):
        assert market.next_bars(labels[row : row + 1], timeframe) == (opens[row], closes[row])


def test_coarse_bars_count_from_the_open_and_never_split_a_fine_one():
    hours = times("2025-03-04T03:45", "2025-03-04T06:45", "2025-03-04T07:45")
    india = Market("Asia/Kolkata", "XBOM")
    assert (india.enclosing(hours, Timeframe.H1, Timeframe.H4) == hours[[0, 0, 2]]).all()
    labels = Market("Asia/Kolkata").enclosing(hours, Timeframe.H1, Timeframe.H4)
    assert ((labels <= hours) & (hours + 3600 <= labels + 4 * 3600)).all()


def test_a_calendar_brings_its_zone_and_may_go_by_an_alias():
    assert market_of(zone=None, calendar="nyse") == Market("America/New_York", "XNYS")
    assert market_of(zone=None, calendar=None) == Market("UTC", None)


def test_yahoos_exchanges_name_real_calendars():
    import exchange_calendars

    named = {exchange.calendar for exchange in EXCHANGES.values()} - {None}
    assert named <= {*OWN, *exchange_calendars.get_calendar_names(include_aliases=False)}


@pytest.mark.parametrize(
    ("zone", "calendar"), [("Mars/Olympus", None), ("../x", None), ("Europe", None), ("UTC", "XX")]
)
def test_a_bad_zone_or_calendar_is_named(zone, calendar):
    with pytest.raises(NextbarError, match=calendar or zone):
        Market(zone, calendar)


def test_heavy_libraries_are_not_loaded_until_needed():
    code = (
        "import sys, nextbar.ingest, nextbar.sources.yahoo, nextbar.markets as m\n"
        "m.Market('Europe/London', 'FX').trades_at(0)\n"
        "assert not {'pandas', 'exchange_calendars', 'yfinance'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
