import pytest

from nextbar.markets import market_of
from nextbar.timeframes import Timeframe
from tests.markets.test_market import times

# calendar, timeframe and a day's labels; then when each of those bars opens and closes, in UTC
GRIDS = {
    "short first hour": (
        "XNYS 1h 14:30 15:00 16:00 17:00 18:00 19:00 20:00",
        "14:30 15:00 16:00 17:00 18:00 19:00 20:00",
        "15:00 16:00 17:00 18:00 19:00 20:00 21:00",
    ),
    "hours from the open": (
        "XNYS 1h 14:30 15:30 16:30 17:30 18:30 19:30 20:30",
        "14:30 15:30 16:30 17:30 18:30 19:30 20:30",
        "15:30 16:30 17:30 18:30 19:30 20:30 21:00",
    ),
    "labelled before the open": (
        "XNYS 1h 14:00 15:00 16:00 17:00 18:00 19:00 20:00",
        "14:30 15:00 16:00 17:00 18:00 19:00 20:00",
        "15:00 16:00 17:00 18:00 19:00 20:00 21:00",
    ),
    "four hours from the open": ("XNYS 4h 14:30 18:30", "14:30 18:30", "18:30 21:00"),
    "four hours from nine": ("XNYS 4h 14:00 18:00", "14:30 18:00", "18:00 21:00"),
    "four hours on the clock": ("XNYS 4h 14:30 17:00", "14:30 17:00", "17:00 21:00"),
    "short hour after lunch": (
        "XTKS 1h 00:00 01:00 02:00 03:30 04:00 05:00 06:00",
        "00:00 01:00 02:00 03:30 04:00 05:00 06:00",
        "01:00 02:00 02:30 04:00 05:00 06:00 06:30",
    ),
    "a zone on the half hour": (
        "XBOM 1h 03:45 04:30 05:30 06:30 07:30 08:30 09:30",
        "03:45 04:30 05:30 06:30 07:30 08:30 09:30",
        "04:30 05:30 06:30 07:30 08:30 09:30 10:00",
    ),
}


def two_days(readings):
    return times(*(f"2025-03-0{day}T{reading}" for day in (4, 5) for reading in readings))


@pytest.mark.parametrize(("given", "opens", "closes"), GRIDS.values(), ids=GRIDS)
def test_each_vendors_bars_close_and_follow_on_their_own_grid(given, opens, closes):
    calendar, timeframe, *readings = given.split()
    timeframe, labels = Timeframe(timeframe), two_days(readings)
    opens, closes = two_days(opens.split()).tolist(), two_days(closes.split()).tolist()
    market = market_of(zone=None, calendar=calendar).fitted(labels, timeframe)

    assert market.close_times(labels, timeframe).tolist() == closes
    targets, expiries = market.next_bars(labels[:-1], timeframe)
    assert (targets.tolist(), expiries.tolist()) == (opens[1:], closes[1:])
    assert [market.close_after(t, int(labels[0]), timeframe) for t in closes[:-1]] == closes[1:]


def test_short_first_hours_are_summed_like_those_labelled_before_the_open():
    labels = two_days(GRIDS["short first hour"][0].split()[2:])
    market = market_of(zone=None, calendar="XNYS").fitted(labels, Timeframe.H1)
    coarse = market.enclosing(labels, Timeframe.H1, Timeframe.H4)

    assert coarse.tolist() == two_days(["14:00"] * 4 + ["18:00"] * 3).tolist()
    assert not market.fitted(two_days(["14:00", "18:00"]), Timeframe.H4).clock_aligned


def test_labels_that_show_no_grid_change_nothing():
    market = market_of(zone=None, calendar="XNYS")
    aligned = market.fitted(times("2025-03-04T14:30", "2025-03-04T15:00"), Timeframe.H1)
    afternoon = times("2025-03-04T18:00", "2025-03-04T19:00")

    assert aligned.clock_aligned
    assert aligned.fitted(afternoon, Timeframe.H1) == aligned
    assert market.fitted(afternoon, Timeframe.H1) == market
