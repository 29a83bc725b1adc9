import io

import numpy as np
import pandas as pd
import pytest

from nextbar.bars import Bars
from nextbar.client import Client, client
from nextbar.clock import iso
from nextbar.sources.simulated import simulated_bars
from nextbar.store.pages import Pages
from tests.support.market import as_json
from tests.support.running import BEARER, TOKEN, serving, settings_for

BARS = simulated_bars(340)
TIMES = [iso(time) for time in BARS.time.tolist()]
PATH = "/v1/bars/BTC/USDT/1h"


@pytest.fixture
def http(served):
    assert served.push(BARS, "BTC/USDT").status_code == 200
    return served.http


def pages(http, **query):
    replies = [http.get(PATH, params=query)]
    while "next" in replies[-1].links:
        replies.append(http.get(replies[-1].links["next"]["url"]))
    return replies


def times(http, **query):
    return [[bar["time"] for bar in reply.json()] for reply in pages(http, **query)]


def test_a_span_comes_in_pages_and_no_span_gives_the_newest(http):
    assert times(http) == [TIMES[-200:]]
    assert times(http, limit=3) == [TIMES[-3:]]
    assert times(http, start=TIMES[5]) == [TIMES[5:]]
    assert times(http, end=TIMES[9], limit=5) == [TIMES[:5], TIMES[5:10]]
    span = {"start": TIMES[70], "end": TIMES[300], "limit": 100}
    assert times(http, **span) == [TIMES[70:170], TIMES[170:270], TIMES[270:301]]
    assert times(http, start="2999-01-01") == [[]]


def test_a_page_reads_little_more_than_it_gives(http, monkeypatch):
    read, real = [], Pages._pages
    monkeypatch.setattr(
        Pages, "_pages", lambda *given: (read.append(page) or page for page in real(*given))
    )
    assert len(http.get(PATH, params={"start": TIMES[0], "limit": 10}).json()) == 10
    assert 1 <= len(read) <= 2


def test_csv_pages_hold_the_exact_bars(http):
    replies = pages(http, start=TIMES[0], limit=150, format="csv")
    table = pd.concat(
        pd.read_csv(io.StringIO(reply.text), index_col="time", dtype=str) for reply in replies
    )
    assert (len(replies), list(table.index)) == (3, TIMES)
    np.testing.assert_array_equal(table.map(float), BARS.values)
    assert http.get("/v1/bars/X/1h?format=csv").text == "time,open,high,low,close,volume\n"


def test_a_deletion_includes_both_ends_and_keeps_issued_rows(served, http):
    issued = http.get("/v1/forecasts/BTC/USDT/1h/history").json()
    span = {"start": TIMES[310], "end": TIMES[319]}
    for count in (10, 0):
        assert http.delete(PATH, params=span, headers=BEARER).json() == {"deleted": count}
    assert times(http, start=TIMES[0]) == [TIMES[:310] + TIMES[320:]]
    assert issued
    served.service.jobs.wait()
    assert http.get("/v1/forecasts/BTC/USDT/1h/history").json() == issued


def test_a_deletion_that_is_unsigned_or_names_no_bar_deletes_nothing(http):
    assert http.delete(PATH, params={"start": TIMES[0], "end": TIMES[9]}).status_code == 401
    for span in ({}, {"start": TIMES[0]}, {"end": TIMES[9]}, {"start": TIMES[9], "end": TIMES[0]}):
        assert http.delete(PATH, params=span, headers=BEARER).status_code == 422
    between = {"start": TIMES[0].replace("Z", ".5Z"), "end": TIMES[0].replace("Z", ".9Z")}
    assert http.delete(PATH, params=between, headers=BEARER).json() == {"deleted": 0}
    assert times(http, start=TIMES[0]) == [TIMES]


def test_fetched_bars_cannot_be_deleted(tmp_path, clock):
    with serving(
        settings_for(tmp_path, {"symbol": "ACME", "timeframes": ["1h"]}), clock, {"yahoo": object()}
    ) as served:
        span = {"start": TIMES[0], "end": TIMES[9]}
        reply = served.http.delete("/v1/bars/ACME/1h", params=span, headers=BEARER)
    assert reply.status_code == 409


def test_the_client_reads_all_pages_and_deletes(served, http, monkeypatch):
    monkeypatch.setattr(client, "BATCH_ROWS", 100)
    series = "BTC/USDT", "1h"
    with Client(served.url, TOKEN) as service:
        whole = service.bars(*series, start=TIMES[0])
        np.testing.assert_array_equal(whole, BARS.values)
        assert service.bars(*series, 5).equals(whole[-5:])
        assert service.bars(*series, 150, end=whole.index[200]).equals(whole[:150])
        assert service.delete_bars(*series, whole.index[330], TIMES[-1]) == 10
        assert service.bars(*series, start=TIMES[0]).equals(whole[:330])


def test_the_client_replaces_a_history_of_several_batches(served, http, monkeypatch):
    monkeypatch.setattr(client, "BATCH_ROWS", 100)
    other = Bars(BARS.time, BARS.values[::-1])
    with Client(served.url, TOKEN) as service:
        service.push("BTC/USDT", "1h", as_json(other), replace=True)
        np.testing.assert_array_equal(service.bars("BTC/USDT", "1h", end=TIMES[-1]), other.values)
