import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from nextbar.markets import Market, recognise
from nextbar.timeframes import Timeframe
from tests.support.shared import DATA, needs_data

NEW_YORK = "America/New_York"


def seconds(index):
    return index.as_unit("s").asi8


def labels(zone, hours, timeframe, start="2025-02-03", end="2025-02-15", holidays=()):
    """Weekdays' bars, counted from the start of each spell in `hours`, such as "09:30-16:00"."""
    days = [day for day in pd.bdate_range(start, end).strftime("%F") if day not in holidays]
    spells = [
        [int(pd.Timestamp(f"{day} {edge}", tz=zone).timestamp()) for edge in spell.split("-")]
        for day in days
        for spell in hours.split()
    ]
    return np.concatenate([np.arange(*spell, timeframe.seconds) for spell in spells])


@pytest.mark.parametrize("timeframe", [Timeframe.M5, Timeframe.H1])
@pytest.mark.parametrize(
    ("zone", "hours", "calendar"),
    [
        (NEW_YORK, "09:30-16:00", "XNYS"),
        (NEW_YORK, "04:00-20:00", None),
        ("Europe/London", "08:00-16:30", "XLON"),
        ("Asia/Tokyo", "09:00-11:30 12:30-15:30", "XTKS"),
        ("Asia/Hong_Kong", "09:30-12:00 13:00-16:00", "XHKG"),
        ("Asia/Shanghai", "09:30-11:30 13:00-15:00", "XSHG"),
        ("Asia/Kolkata", "09:15-15:30", "XBOM"),
        ("Australia/Sydney", "10:00-16:00", "XASX"),
        ("Europe/Moscow", "10:00-18:50", "MOEX-INDEX"),
    ],
)
def test_usual_hours_are_recognised_from_the_middle_of_a_session(zone, hours, calendar, timeframe):
    times = labels(zone, hours, timeframe, "2025-03-04", "2025-03-13")[3:302]
    assert recognise(times, timeframe) == Market(zone, calendar)


@pytest.mark.parametrize(
    ("timeframe", "end", "calendar"),
    [
        (Timeframe.M5, "2025-03-13", "XKRX"),
        (Timeframe.H1, "2025-03-13", "XTKS"),  # hourly labels hide Tokyo's lunch break
        (Timeframe.H1, "2025-03-21", "XKRX"),  # Tokyo was closed the day before
    ],
)
def test_seoul_is_taken_for_tokyo_only_while_their_labels_are_the_same(timeframe, end, calendar):
    times = labels("Asia/Seoul", "09:00-15:30", timeframe, "2025-03-04", end)
    assert recognise(times, timeframe).calendar == calendar


def test_a_holiday_tells_frankfurt_from_london():
    times = labels(
        "Europe/Berlin", "09:00-17:30", Timeframe.H1, "2025-04-23", "2025-05-09", ["2025-05-01"]
    )
    assert recognise(times, Timeframe.H1) == Market("Europe/Berlin", "XETR")


@pytest.mark.parametrize("zone", [NEW_YORK, "Europe/London", "Australia/Sydney", "UTC"])
def test_unusual_hours_show_their_zone_only_once_its_clocks_have_changed(zone):
    times = labels(zone, "05:00-11:00", Timeframe.M30, "2025-02-03", "2025-04-20")
    assert recognise(times[:200], Timeframe.M30) is None
    assert recognise(times, Timeframe.M30) == (None if zone == "UTC" else Market(zone))


def test_bars_round_the_clock_have_no_market_despite_outages():
    random = np.random.default_rng(0)
    for _ in range(200):
        times = 1_740_000_000 // 3600 * 3600 + np.arange(2000) * 3600
        for start in random.integers(0, 1900, random.integers(0, 6)):
            times = np.delete(times, slice(start, start + random.integers(1, 12)))
        assert recognise(times, Timeframe.H1) is None


def test_daily_bars_have_no_market():
    assert recognise(seconds(pd.bdate_range("2024-01-01", periods=300)), Timeframe.D1) is None


def test_hours_that_fit_no_exchange_import_no_calendar():
    program = """
import sys, numpy as np
from nextbar.markets import recognise
from nextbar.timeframes import Timeframe
hours = np.arange(480_000, 482_000)
recognise(hours[hours % 24 != 3] * 3600, Timeframe.H1)
sys.exit("exchange_calendars" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@needs_data
@pytest.mark.parametrize(
    ("name", "count", "calendar"),
    [
        ("SPY_5m", 299, "XNYS"),
        ("SPY_1h", 299, "XNYS"),
        ("SPY_1m", 2000, "XNYS"),
        ("AAPLCFD_15m", 299, "XNYS"),
        ("EURUSD_1h", 2000, "FX"),
        ("MCL_5m", 8000, "CMES"),
        ("RTSI_15m", 299, "MOEX-INDEX"),
        ("ROSN_10m", 8000, "MOEX-WEEKDAYS"),
        ("ETHUSDT_1h", 2000, None),
    ],
)
def test_real_bars_are_recognised_wherever_they_start(name, count, calendar):
    column = pd.read_csv(DATA / "bars" / f"{name}.csv.gz", usecols=[0]).iloc[:, 0]
    times = np.array(column.str[:19], "datetime64[s]").astype(np.int64)
    for start in np.linspace(0, len(times) - count, 5).astype(int):
        market = recognise(times[start : start + count], Timeframe(name.split("_")[1]))
        assert (market and market.calendar) == calendar
