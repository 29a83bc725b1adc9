"""Runs the real service and yfinance over many days of a stand-in Yahoo, and checks each row."""

import math
import random
from contextlib import contextmanager

import numpy as np

from nextbar.timeframes import DAY
from tests.support.clock import ManualClock
from tests.support.running import finish_training, opened, settings_for
from tests.support.yahoo import StandInYahoo
from tests.support.yahoo_quotes import sessions

MARKETS = ("ACME", "ACME.L", "7777.T", "EURUSD=X", "COIN-USD")
HISTORY_DAYS = 500


@contextmanager
def long_run(folder, symbols, timeframes, start, failing=0.0):
    clock, chance = ManualClock(start), random.Random(0)
    series = [{"symbol": symbol, "timeframes": timeframes} for symbol in symbols]
    with (
        StandInYahoo(clock, start - HISTORY_DAYS * DAY) as yahoo,
        opened(settings_for(folder, *series), clock) as service,
    ):
        # yfinance repeats a request after an HTTP error, which would hide most of those.
        faults = ("drop", "maintenance", "drop", 500)
        yahoo.fault = lambda request: chance.choice(faults) if chance.random() < failing else None
        yield service, yahoo


def run_until(service, end):
    """Does the scheduler's jobs at each instant at which a fetch is due."""
    clock, collector = service.clock, service.collector
    while (due := collector.next_due()) <= end:
        clock.now = math.ceil(due)
        finish_training(service)
        collector.poll()
        collector.wait()
        service.jobs.wait()
    clock.now = end
    service.upkeep()


def expected_bars(listing, timeframe, start, end):
    """The label, open, close and closing price of each bar, from the stand-in's own sessions."""
    table = listing.table(timeframe.value, start, end, end + 3 * DAY)
    days, stamps = sessions(listing.venue, start, end), table.index.to_numpy()
    day, opens, pause, resume, closes = days[days[:, 4].searchsorted(stamps, "right")].T
    labels = day
    if timeframe.intraday:
        labels, ends = stamps, stamps + timeframe.seconds
        opens = np.where((pause <= stamps) & (stamps < resume), resume, stamps)
        closes = np.where((pause < ends) & (ends <= resume), pause, np.minimum(ends, closes))
    return labels, opens, closes, table["close"].to_numpy(np.float32)


def checked_rows(service, yahoo, feed, start, end):
    """The rows of the bars that closed in the period, once each has been found right."""
    span = start - 5 * DAY, end + 12 * DAY
    labels, opens, closes, prices = expected_bars(yahoo.listing(feed.symbol), feed.timeframe, *span)
    due = np.flatnonzero((start < closes) & (closes <= end))
    rows = service.store.forecasts(feed, int(labels[due[0]]), int(labels[due[-1]]))
    for name, expected in (
        ("bar_time", labels[due]),
        ("close", prices[due]),  # a forming bar has another price
        ("target_time", opens[due + 1]),
        ("expires_at", closes[due + 1]),
    ):
        np.testing.assert_array_equal(
            [getattr(row, name) for row in rows], expected, f"{feed} {name}"
        )
    assert all(row.issued_at >= close for row, close in zip(rows, closes[due], strict=True))
    return rows
