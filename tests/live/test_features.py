"""A user's own features and missing inputs, from a push or a source to the rows and the notes."""

import logging
from dataclasses import replace

import numpy as np
import pytest

from nextbar.bars import Bars, Feed
from nextbar.engine import PendingBars, State, advance, parallel_training
from nextbar.engine.arrivals import FeatureArrivals
from nextbar.ingest.fetching.subscription import fetch_history
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.sources.protocol import Reply, SourceError
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import DAY, Timeframe
from tests.support.clock import ManualClock
from tests.support.market import as_csv, as_json
from tests.support.running import (
    BEARER,
    eventually,
    finish_training,
    metric,
    opened,
    pushed,
    serving,
    settings_for,
)

X = Feed("push", "X", Timeframe.H1)
PLAIN = simulated_bars(420)
FUNDING = np.where(np.arange(420) % 7, np.random.default_rng(0).normal(0, 1e-4, 420), np.nan)
BARS = replace(PLAIN, features={"funding": FUNDING})
SERIES = pushed(features=["funding"])
LATER = int(BARS.time[-1]) + DAY
PATH = "/v1/bars/X/1h"


@pytest.fixture
def served(tmp_path):
    series = pushed(features=["funding", "=flag"])
    with serving(settings_for(tmp_path, series), ManualClock(LATER)) as running:
        yield running


def post(served, bars, path=PATH, **query):
    return served.http.post(path, json=bars, headers=BEARER, params=query)


def notes(served):
    served.service.jobs.wait()
    return " ".join(served.http.get("/v1/series/X/1h").json()["notes"])


def gauge(served, name, **labels):
    labels |= {"symbol": "X", "timeframe": "1h"}
    return metric(served.service, f"{name}_missing", **labels)


def test_pushed_features_come_back_and_stay_when_a_bar_is_sent_without_them(served):
    first, second = as_json(PLAIN[:2])
    post(served, [first | {"funding": -1e-4, "=flag": True}, second | {"funding": None}])
    post(served, [first | {"volume": 5, "funding": None}])
    found = [(bar["funding"], bar["=flag"]) for bar in served.http.get(PATH).json()]
    assert found == [(-1e-4, 1), (None, None)]
    header, one, two = served.http.get(PATH, params={"format": "csv"}).text.splitlines()
    assert header == "time,open,high,low,close,volume,funding,'=flag"
    assert one.endswith(",5.0,-0.0001,1.0")
    assert two.endswith(",,")
    post(served, [first], replace=True)
    assert served.http.get(PATH).json()[0]["funding"] is None


@pytest.mark.parametrize("value", ["high", [1], {}, 10**400], ids=["text", "list", "map", "huge"])
def test_a_feature_that_is_no_number_is_refused(served, value):
    first, second = as_json(PLAIN[:2])
    reply = post(served, [first, second | {"funding": value}])
    assert reply.status_code == 422
    assert "row 2 (index 1): funding: a feature must be" in reply.json()["detail"]
    assert served.http.get(PATH).json() == []


def test_two_values_for_one_bar_are_refused(served):
    (bar,) = as_json(PLAIN[:1])
    assert post(served, [bar | {"funding": 1}, bar | {"funding": 2}]).status_code == 422


def test_other_keys_are_ignored_and_logged_once(served, caplog):
    caplog.set_level(logging.INFO)
    for bar in as_json(PLAIN[:3]):
        assert post(served, [bar | {"trades": "many"}]).status_code == 200
    assert caplog.text.count("'trades'") == 1
    assert "trades" not in served.http.get(PATH).json()[0]


def test_live_rows_equal_a_replay_across_a_restart(tmp_path, clock):
    settings = settings_for(tmp_path, SERIES)
    for batches in ([BARS[:400], BARS[400:401]], [BARS[n : n + 1] for n in range(401, 420)]):
        with serving(settings, clock) as served:
            for batch in batches:
                assert served.push(batch).status_code == 200
                finish_training(served.service)
            cursor = served.service.registry.series[X].state.cursor
            live = served.service.store.forecasts(X, horizon=20)

    def replayed(bars):
        state = State.new(cursor.series, cursor.live_from)
        reader = PendingBars([BarUpdate(X, Market(), bars)])
        with parallel_training() as start:
            rows = advance(state, bars, reader, start, horizon=20).forecasts
        return [row.volatility for row in rows]

    assert [row.volatility for row in live] == replayed(BARS) != replayed(PLAIN)


def test_values_that_are_filled_in_or_named_later_rebuild_the_series(tmp_path):
    def last_row(name, *batches, first=SERIES):
        with serving(settings_for(tmp_path / name, first), ManualClock(LATER)) as served:
            for batch in batches:
                served.push(batch)
            served.service.follow(settings_for(tmp_path / name, SERIES))
            served.service.jobs.wait()
            return served.push(BARS[-1:]).json()

    clean = last_row("clean", BARS[:-1])
    assert last_row("filled", PLAIN[:-1], BARS[:-1]) == clean
    assert last_row("named", BARS[:-1], first=pushed(features=["other", "funding"])) == clean
    assert last_row("without", PLAIN[:-1]) != clean


def test_a_feature_that_never_came_or_has_stopped_is_shown(served):
    served.push(BARS[:380])
    assert "feature =flag: no bar has had a value" in notes(served)
    assert [gauge(served, "feature", feature=name) for name in ("=flag", "funding")] == [1, 0]
    assert served.push(PLAIN[380:410]).json()["q90"] > 0
    assert "feature funding: the last 30 bars" in notes(served)
    served.push(BARS[410:411])
    assert "funding: a recent bar came without its value" in notes(served)


def test_a_feature_is_due_once_most_bars_have_had_it_however_they_are_batched():
    column = np.array([np.nan] * 2 + [1, np.nan, np.nan, 1, np.nan, 1, 1, np.nan])
    times = np.arange(len(column))
    for cut in range(1, len(column)):
        first, early = FeatureArrivals().extended(times[:cut], column[:cut])
        whole, late = first.extended(times[cut:], column[cut:])
        assert np.flatnonzero(np.append(early, late)).tolist() == [3, 4, 9]
        assert whole == FeatureArrivals(2, 4, 3, 1, 2, 0)


def test_an_input_of_closes_alone_is_shown_until_it_comes_and_once_it_stops(tmp_path):
    series = pushed(inputs=["push:Y"]), pushed("Y", calendar="24/7")
    closes = [{key: bar[key] for key in ("time", "close")} for bar in as_json(PLAIN[:380])]
    with serving(settings_for(tmp_path, *series), ManualClock(LATER)) as served:
        served.push(PLAIN[:380])
        assert "input push:Y 1h: it has had no bar that" in notes(served)
        assert gauge(served, "input", input="push:Y 1h") == 1
        assert post(served, [closes[0] | {"low": 1}], "/v1/bars/Y/1h").status_code == 422
        assert post(served, closes, "/v1/bars/Y/1h").status_code == 200
        served.service.jobs.wait()
        served.push(PLAIN[380:395])
        assert "if it comes late, set its delay_seconds" in notes(served)
        assert gauge(served, "input", input="push:Y 1h") == 0
        served.push(PLAIN[395:])
        assert f"no bar since that of {closes[-1]['time']}" in notes(served)


class Given:
    timeframes = (Timeframe.H1,)

    def __init__(self, bars):
        self.bars = bars

    def fetch(self, symbol, timeframe, start, now):
        return Reply(self.bars, Market("UTC", "24/7"), subunit=100)


def test_a_sources_features_are_ordered_and_a_coarser_bar_takes_the_last_known():
    values = [1, 2, 3, 4, 5, 6, None, np.inf, None, None, None, None]
    backwards = PLAIN[:12][::-1]
    source = Given(Bars(backwards.time, backwards.values, {"f": values[::-1]}))
    np.testing.assert_equal(
        fetch_history(source, "X", Timeframe.H4, LATER).bars.feature("f"), [4, 6, np.nan]
    )
    with pytest.raises(SourceError, match="one number for each bar"):
        fetch_history(Given(replace(PLAIN, features={"f": [1]})), "X", Timeframe.H4, LATER)


def test_an_old_value_that_is_edited_in_a_file_reaches_the_store(tmp_path):
    path, feed = tmp_path / "x.csv", Feed("file", "X", Timeframe.H1)
    header, *lines = as_csv(PLAIN, path).read_text().splitlines()
    series = SERIES | {"source": "file", "path": path}
    with opened(settings_for(tmp_path / "data", series), ManualClock(LATER)) as service:
        for first, count in ((1, 419), (25, 420), (np.nan, 420)):
            rest = [f"{line},0" for line in lines[1:count]]
            path.write_text("\n".join([f"{header},funding", f"{lines[0]},{first}", *rest, ""]))

            def stored(first=first):
                service.clock.now += 5
                service.collector.poll()
                found = service.store.bars(feed).feature("funding")[:1]
                return np.array_equal(found, [first], equal_nan=True)

            eventually(stored, 10)


def test_a_feature_cannot_take_the_name_of_a_price(tmp_path):
    with pytest.raises(ValueError, match="close is part of every bar"):
        settings_for(tmp_path, pushed(features=["close"]))
