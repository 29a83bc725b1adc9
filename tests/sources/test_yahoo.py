"""The real yfinance against a stand-in: simulated bars, failures, and recorded replies."""

import json

import numpy as np
import pytest

from nextbar.clock import iso
from nextbar.ingest.fetching.subscription import fetch_history
from nextbar.markets import Market
from nextbar.sources.protocol import SourceError, Throttled, UnknownSymbol, Unreachable
from nextbar.sources.yahoo import YahooSource
from nextbar.timeframes import DAY, Timeframe
from tests.support.clock import ManualClock, at
from tests.support.shared import DATA, needs_data
from tests.support.yahoo import StandInYahoo


@pytest.fixture
def yahoo():
    with StandInYahoo(ManualClock(at("2025-03-12T15:47:37Z"))) as stand_in:
        yield stand_in


def history(yahoo, symbol, timeframe):
    update = fetch_history(YahooSource(), symbol, Timeframe(timeframe), yahoo.clock.now)
    return update.bars, update.market


@pytest.mark.parametrize(
    ("symbol", "timeframe", "last", "least"),
    [
        ("AAPL", "1m", "2025-03-12T15:46", 5000),
        ("AAPL", "2m", "2025-03-12T15:44", 5000),
        ("AAPL", "5m", "2025-03-12T15:40", 3000),
        ("AAPL", "10m", "2025-03-12T15:30", 1500),
        ("VOD.L", "15m", "2025-03-12T15:15", 1400),
        ("TCS.NS", "30m", "2025-03-12T09:45", 500),
        ("7203.T", "1h", "2025-03-12T06:00", 3000),
        ("^GSPC", "4h", "2025-03-11T17:30", 990),
        ("BZ=F", "5m", "2025-03-12T15:30", 5000),
        ("BTC-USD", "1d", "2025-03-11T00:00", 5000),
        ("EURUSD=X", "1wk", "2025-03-03T00:00", 103),
    ],
)
def test_history_reaches_far_back_and_ends_with_the_last_complete_bar(
    yahoo, symbol, timeframe, last, least
):
    bars, market = history(yahoo, symbol, timeframe)
    assert bars.time[-1] == at(last + "Z")
    assert len(bars) >= least
    opens = market.open_times(bars.time[1:], Timeframe(timeframe))
    assert (market.next_bars(bars.time[:-1], Timeframe(timeframe))[0] == opens).all()


def test_the_last_minute_of_a_coins_day_is_kept(yahoo):
    assert (np.diff(history(yahoo, "BTC-USD", "1m")[0].time) == 60).all()
    assert yahoo.charts["BTC-USD", "1m"] == 1


def test_a_daily_bar_keeps_its_local_date_and_is_not_used_at_noon(yahoo):
    yahoo.clock.now = at("2021-07-02T12:00+02:00")
    bars, market = history(yahoo, "MC.PA", "1d")
    assert iso(bars.time[-1]) == "2021-07-01T00:00:00Z"
    assert market == Market("Europe/Paris", "XPAR")


def test_volumes_that_yahoo_lacks_or_understates_are_unknown(yahoo):
    assert np.isnan(history(yahoo, "EURUSD=X", "15m")[0].values[:, 4]).all()
    volumes = history(yahoo, "AAPL", "1m")[0].values[:, 4]
    assert np.isnan(volumes[0])
    assert (volumes[1:] > 0).all()  # also where two spans meet


def test_a_warm_fetch_is_one_request_even_if_it_finds_nothing(yahoo):
    yahoo.listing("AAPL").delisted = at("2024-01-03T00:00Z")
    history(yahoo, "AAPL", "1d")
    before = yahoo.requests
    with pytest.raises(SourceError, match="no 5m bars for AAPL"):
        history(yahoo, "AAPL", "5m")
    assert yahoo.requests == before + 1


@pytest.mark.parametrize(
    ("failure", "kind", "words"),
    [
        (429, Throttled, "too many"),
        (500, SourceError, "error page"),
        ("maintenance", SourceError, "maintenance"),
        ("drop", Unreachable, "no connection"),
        ("hang", Unreachable, "no answer in time"),
    ],
)
def test_a_failure_is_named_and_not_remembered(yahoo, failure, kind, words):
    source = YahooSource(timeout_seconds=0.5)
    if failure == "maintenance":  # which yfinance notices only once it knows the symbol's zone
        history(yahoo, "AAPL", "1d")
    yahoo.fail(failure)
    with pytest.raises(kind, match=words):
        source.fetch("AAPL", Timeframe.D1, yahoo.clock.now - 9 * DAY, yahoo.clock.now)
    yahoo.heal()
    assert len(history(yahoo, "AAPL", "1d")[0]) > 3000


def test_an_unknown_symbol_is_named_however_often_it_is_asked_for(yahoo):
    for _ in range(3):  # yfinance changes its method after two
        with pytest.raises(UnknownSymbol, match="NOSUCH"):
            history(yahoo, "NOSUCH", "1d")


@pytest.mark.parametrize("symbol", ["BTC/USDT", "../x", "A?b=c", "A B", ""])
def test_a_symbol_cannot_change_the_url(yahoo, symbol):
    with pytest.raises(UnknownSymbol, match="not a Yahoo symbol"):
        history(yahoo, symbol, "1d")
    assert yahoo.requests == 0


def test_nothing_is_sent_once_the_stand_in_has_stopped():
    with StandInYahoo(ManualClock(at("2025-03-12T15:00Z"))) as yahoo:
        pass
    with pytest.raises(Unreachable) as caught:
        history(yahoo, "AAPL", "1d")
    assert "no stand-in" in str(caught.value.__cause__)


# file: timeframe, when it is fetched; then the count of closed bars and the last one's label
RECORDED = {
    "AAPL_1d_6mo_trailing_tick": "1d 2025-10-29T20:00:05 127 2025-10-29T00:00",
    "AAPL_1d_split_dividend": "1d 2020-11-07T00:00 49 2020-11-06T00:00",
    "AAPL_1m_null_trailing_tick": "1m 2024-10-04T01:00 389 2024-10-02T19:59",
    "ALL.AX_1d_trailing_tick": "1d 2022-01-13T07:00 64 2022-01-13T00:00",
    "BBCA.JK_1m_live_null_trailing_tick": "1m 2026-11-06T02:12:20 2 2026-11-06T02:01",
    "BTC-USD_1d": "1d 2020-01-03T12:00 2 2020-01-02T00:00",
    "EURUSD_5m_trailing_tick": "5m 2026-09-02T21:31 10 2026-09-02T21:25",
    "GCF_1d": "1d 2020-01-03T00:00 1 2020-01-02T00:00",
    "GS2C.DE_1d_trailing_tick": "1d 2025-10-29T16:51 4 2025-10-28T00:00",
    "MSFT_1d_dividends": "1d 2022-01-31T00:00 252 2022-01-28T00:00",
    "NVDA_1d_split": "1d 2022-01-31T00:00 252 2022-01-28T00:00",
    "OCDO.L_1d_pence": "1d 2020-01-03T00:00 1 2020-01-02T00:00",
    "TSLA_30m_prepost": "30m 2021-11-23T01:00 13 2021-11-22T20:30",
}
REFUSED = {
    "AAPL_1m_weekend_empty": ("1m", 200, "no 1m bars"),
    "BBCA.JK_1m_just_opened_empty": ("1m", 200, "no 1m bars"),
    "EURUSD_1d": ("1d", 200, "no true close"),
    "MUV2.DE_1d_null": ("1d", 200, "it has no 'volume'"),  # nothing but closes
    "TSLA_1h_empty": ("1h", 200, "no 1h bars"),
    "VFINX_3mo_capital_gains": ("1d", 200, "interval: 3mo"),
    "error_404_not_found": ("1d", 404, "does not know the symbol"),
    "error_422_1m_8days": ("1m", 422, "Only 8 days"),
}


def recorded(name):
    return (DATA / "yahoo" / f"{name}.json").read_bytes()


@needs_data
def test_every_recorded_reply_is_covered():
    assert {path.stem for path in (DATA / "yahoo").iterdir()} == {*RECORDED, *REFUSED}


@needs_data
@pytest.mark.parametrize("name", RECORDED)
def test_a_recorded_reply_gives_its_closed_bars(yahoo, name):
    timeframe, when, count, last = RECORDED[name].split()
    yahoo.clock.now = at(when + "Z")
    yahoo.serve("X", recorded(name))
    bars, market = history(yahoo, "X", timeframe)
    assert (len(bars), iso(bars.time[-1])) == (int(count), last + ":00Z")
    assert market.calendar is not None
    quote = json.loads(recorded(name))["chart"]["result"][0]["indicators"]["quote"][0]
    assert set(bars.close) <= set(quote["close"])  # neither dividends nor splits have moved them


@needs_data
@pytest.mark.parametrize("name", REFUSED)
def test_a_recorded_reply_without_usable_bars_gives_the_reason(yahoo, name):
    timeframe, status, words = REFUSED[name]
    yahoo.serve("X", recorded(name), status)
    with pytest.raises(SourceError, match=words):
        history(yahoo, "X", timeframe)
