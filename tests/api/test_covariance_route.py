import io
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from urllib.parse import quote

import numpy as np
import pandas as pd
import pytest

import nextbar
from nextbar.bars import Bars
from nextbar.client import Client, Portfolio
from nextbar.clock import iso
from nextbar.errors import NextbarError
from nextbar.live import service as live_service
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import DAY, Timeframe
from tests.support.market import as_frame
from tests.support.running import BEARER, pushed, serving, settings_for

PATH = "/v1/covariance?timeframe=1h"
ODD = "=1+1,\"<b>';--"
X, NEXT = simulated_bars(901)[:900], simulated_bars(901)[900:]
# The second is young, and moves with the first.
BOOK = {"X": X, ODD: Bars(X.time, X.values * simulated_bars(900, seed=5).values)[-120:]}


@pytest.fixture
def book(served):
    for symbol, bars in BOOK.items():
        served.push(bars, quote(symbol)).raise_for_status()
    with Client(served.url) as client:
        yield client


def test_json_csv_and_the_client_give_one_matrix(served, book):
    reply = served.http.get(PATH)
    whole = reply.json()
    assert (whole["symbols"], whole["horizon"], whole["status"]) == (list(BOOK), 20, "ok")
    assert whole["bar_time"] == iso(int(X.time[-1]))
    assert "BZ=F has no forecast yet" in whole["detail"]
    assert book.covariance(None, "1h").to_numpy().tolist() == whole["covariance"]
    text = io.StringIO(served.http.get(f"{PATH}&format=csv").text)
    table = pd.read_csv(text, index_col="symbol")
    assert list(table) == ["bar_time", "horizon", "status", "X", f"'{ODD}"]
    np.testing.assert_allclose(table.iloc[:, 3:], whole["covariance"], rtol=1e-9)
    assert (
        served.http.get(PATH, headers={"If-None-Match": reply.headers["etag"]}).status_code == 304
    )
    assert 'route="covariance",status="200"' in served.http.get("/metrics").text
    for horizon in (1, 20):
        matrix = book.covariance([ODD, "X"], "1h", horizon=horizon)
        rows = [book.latest(symbol, "1h", horizon=horizon) for symbol in matrix]
        assert [row.symbol for row in rows] == list(matrix.index) == [ODD, "X"]
        assert np.diag(matrix) == pytest.approx([row.volatility**2 for row in rows])
        assert matrix.loc["X", ODD] > 0.4 * rows[0].volatility * rows[1].volatility


def test_the_library_gives_the_same_matrix(served, book):
    basket = {symbol: as_frame(bars) for symbol, bars in BOOK.items()}
    table = nextbar.covariance(basket, live_from=iso(int(served.service.clock())))
    theirs = table.loc[table.index[-1][0]].loc[list(BOOK), list(BOOK)]
    np.testing.assert_allclose(book.covariance(BOOK, "1h"), theirs, rtol=1e-9)


def test_pyportfolioopt_takes_the_matrix_as_it_is(book):
    from pypfopt import EfficientFrontier

    matrix = book.covariance(BOOK, "1h")
    weights = EfficientFrontier(None, matrix, weight_bounds=(-5, 5)).min_volatility()
    least = np.linalg.inv(matrix).sum() ** -0.5
    assert Portfolio(matrix).volatility(weights) == pytest.approx(least, rel=1e-3)


def test_expired_and_withdrawn_rows_are_named(served, book):
    served.push(NEXT).raise_for_status()
    reply = served.http.get(PATH).json()
    assert (reply["status"], reply["bar_time"]) == ("expired", iso(int(NEXT.time[0])))
    table = pd.read_csv(io.StringIO(served.http.get(f"{PATH}&format=csv").text))
    assert list(table["status"]) == ["ok", "expired"]
    with pytest.raises(NextbarError, match="has expired for =1"):
        book.covariance(BOOK, "1h")
    span = {"start": reply["bar_time"], "end": reply["bar_time"]}
    served.http.delete("/v1/bars/X/1h", params=span, headers=BEARER).raise_for_status()
    with pytest.raises(NextbarError, match="503: the bar of X's latest row was deleted"):
        book.covariance(["X"], "1h")


def test_a_closed_market_is_not_expired(tmp_path, clock):
    days = pd.date_range(end="2024-06-08", periods=120, tz="UTC")  # to a Saturday
    coin = Bars(days.as_unit("s").asi8, simulated_bars(120, Timeframe.D1).values)
    series = pushed("COIN", "1d", calendar="24/7"), pushed("STOCK", "1d", calendar="XNYS")
    with serving(settings_for(tmp_path, *series), clock) as served:
        clock.now = int(coin.time[-1]) + DAY + 1
        served.push(coin[(days.day_of_week < 5) & (days > "2024-03-01")], "STOCK", "1d")
        served.push(coin, "COIN", "1d")
        reply = served.http.get("/v1/covariance?timeframe=1d&symbol=STOCK&symbol=COIN").json()
    assert (reply["status"], reply["bar_time"]) == ("ok", iso(int(coin.time[-1])))


def test_what_cannot_be_answered_is_refused_with_its_cause(served, book):
    for query, status, cause in [
        ("timeframe=1h&symbol=X&symbol=Y", 404, "Y 1h is not configured"),
        ("timeframe=1h&symbol=X&symbol=D", 404, "D 1h is not configured"),
        ("timeframe=1h&symbol=X&symbol=X", 422, "X is given more than once"),
        ("timeframe=1h&symbol=X&symbol=^GSPC", 503, "^GSPC has no forecast yet"),
        ("timeframe=1h&symbol=X&horizon=7", 404, "the horizons are 1, 5, 20"),
        ("timeframe=1h&horizon=7", 404, "the horizons are 1, 5, 20"),
        ("timeframe=1h&horizon=0", 422, "horizon"),
        ("timeframe=1h&horizon=501", 422, "500"),
        (
            "timeframe=1h" + "".join(f"&symbol=COIN{n}%2FUSDT%3AUSDT" for n in range(201)),
            422,
            "200",
        ),
        ("timeframe=1d", 503, "D has no forecast yet"),
        ("timeframe=5m", 404, "no series has the timeframe 5m"),
        ("symbol=X", 422, "timeframe"),
    ]:
        reply = served.http.get(f"/v1/covariance?{query}")
        assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), reply.text
    for symbols in ([], "X"):
        with pytest.raises(NextbarError, match="a list of one or more"):
            book.covariance(symbols, "1h")


def test_a_push_is_answered_while_a_matrix_is_worked_out(served, book, monkeypatch):
    began, pushed_bar, real = Event(), Event(), live_service.covariance

    def held(*arguments):
        began.set()
        assert pushed_bar.wait(30)
        return real(*arguments)

    before = book.covariance(["X"], "1h", 1)
    monkeypatch.setattr(live_service, "covariance", held)
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(book.covariance, ["X"], "1h")
        assert began.wait(30)
        served.push(NEXT).raise_for_status()
        pushed_bar.set()
        with pytest.raises(NextbarError, match="expired"):  # its row was overtaken meanwhile
            asked.result()
    assert not book.covariance(["X"], "1h", 1).equals(before)
