"""What is learned follows from the stored bars and the settings, however those came about."""

import json
import signal
import sqlite3
import threading
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextbar.bars import CLOSE, HIGH, LOW, OPEN, Bars, Feed, widened
from nextbar.clock import iso
from nextbar.engine import retraining
from nextbar.ingest.update import BarUpdate
from nextbar.live import owner
from nextbar.markets import Market, market_of
from nextbar.sources.protocol import Reply
from nextbar.sources.simulated import simulated_bars
from nextbar.store.database import StoreError
from nextbar.store.opening import open_store
from nextbar.store.records import Checkpoint, WriteBatch
from nextbar.timeframes import DAY, HOUR, Timeframe
from nextbar_models import Record
from tests.support.clock import ManualClock, at
from tests.support.market import as_csv, as_json, led_by
from tests.support.running import (
    BEARER,
    all_rows,
    eventually,
    finish_training,
    hand_in,
    opened,
    pushed,
    serving,
    settings_for,
    started,
)

X, Y = (Feed("push", symbol, Timeframe.H1) for symbol in "XY")
BARS = simulated_bars(900)


def status(served, name="X/1h"):
    served.service.jobs.wait()
    return served.http.get(f"/v1/series/{name}").json()


def history(served, name="X/1h"):
    return served.http.get(f"/v1/forecasts/{name}/history?limit=10000").json()


def trainings(service):
    return service.metrics.registry.get_sample_value("nextbar_trainings_total", {"outcome": "ok"})


def with_bad_tick(bar, factor=0.1):
    values = bar.values.copy()
    values[:, CLOSE] *= factor
    return Bars(bar.time, widened(values))


def after(folder, run, *series, now=0):
    """The last row and the record of a service to which `run` was done."""
    with serving(settings_for(folder, *series), ManualClock(now)) as served:
        reply = run(served)
        assert reply.is_success, reply.text
        found = status(served, "{symbol}/{timeframe}".format(**reply.json()))
        horizons = [books["replay"] for books in found["horizon_records"]]
        return reply.json(), found["record"]["replay"], found["bars"], horizons


@pytest.mark.parametrize("corrected_after", [0, 24])
def test_after_a_bad_tick_is_corrected_all_is_as_in_a_clean_twin(tmp_path, corrected_after):
    end, now = 701 + corrected_after, int(BARS.time[-1]) + DAY

    def corrected(served):
        served.push(BARS[:700])
        served.push(with_bad_tick(BARS[700:701]).merged(BARS[701:end]))
        issued = history(served)
        served.push(BARS[700:701])
        assert status(served)["state"] != "rebuilding"
        assert history(served) == issued
        return served.push(BARS[end:])

    clean = after(tmp_path / "clean", lambda served: served.push(BARS), now=now)
    assert after(tmp_path / "corrected", corrected, now=now) == clean


@pytest.mark.parametrize("clustering", [0.0, 0.4])
def test_a_bad_tick_that_stays_improves_no_ratio(tmp_path, clustering):
    bars = simulated_bars(600, seed=3, clustering=clustering)
    damaged = bars.merged(with_bad_tick(bars[500:501]))
    clean = after(tmp_path / "clean", lambda served: served.push(bars))[1]["overall"]
    found = after(tmp_path / "damaged", lambda served: served.push(damaged))[1]["overall"]
    for name in ("quantile_loss_ratio", "height_error_ratio"):
        assert found[name] > clean[name] - 0.002


def test_bars_without_trading_are_not_scored(tmp_path):
    values = BARS.values[:400].copy()
    values[350:380, :4] = values[349, CLOSE]
    scores = after(tmp_path, lambda served: served.push(Bars(BARS.time[:400], values)))[1]
    # The first flat bar could be thin trading, and only the second shows a halt.
    assert (scores["overall"]["bars"], scores["overall"]["unscored"]) == (321, 29)


def test_live_rows_are_scored_as_issued_against_the_corrected_bars(tmp_path, clock):
    with serving(settings_for(tmp_path), clock) as served:
        served.push(BARS[:400])
        for row in range(400, 420):
            served.push(with_bad_tick(BARS[405:406]) if row == 405 else BARS[row : row + 1])
        served.push(BARS[405:406])
        scores = status(served)["record"]["live"]["overall"]
        rows = [row for row in history(served)[:-1] if row["origin"] == "live"]
    heights = np.log(BARS.values[400:420, HIGH] / BARS.values[400:420, LOW])
    assert (scores["bars"], scores["unscored"]) == (20, 0)
    assert scores["height_error"] == pytest.approx(
        np.abs([row["expected_height"] for row in rows] - heights).mean()
    )


def test_a_row_from_a_bad_tick_is_withdrawn_once_that_is_corrected(tmp_path, clock):
    with serving(settings_for(tmp_path), clock) as served:
        served.push(BARS[:400])
        assert served.push(with_bad_tick(BARS[400:401])).json()["status"] == "ok"
        assert served.push(BARS[400:401]).json()["status"] == "expired"
    with serving(settings_for(tmp_path), clock) as served:
        assert "corrected or deleted" in status(served)["detail"]
        assert served.push(BARS[401:402]).json()["status"] == "ok"


def test_deleting_bars_cannot_hide_their_live_rows_from_the_record(tmp_path, clock):
    with serving(settings_for(tmp_path), clock) as served:
        served.push(BARS[:400])
        for row in range(400, 410):
            served.push(BARS[row : row + 1])
        span = tuple(BARS.time[[402, 404]].tolist())
        served.service.change_bars(lambda: BarUpdate(X, Market(), Bars.empty(), deleted=span))
        scores = status(served)["record"]["live"]["overall"]
    assert (scores["bars"], scores["unscored"]) == (6, 4)


def test_older_bars_that_come_later_count_as_if_they_had_come_in_order(tmp_path):
    def backfilled(served):
        served.push(BARS[580:890])
        served.push(BARS[:580])
        assert [row["bar_time"] for row in history(served)] == list(map(iso, BARS.time[49:890]))
        return served.push(BARS[890:])

    now = int(BARS.time[-1]) + DAY
    in_order = after(tmp_path / "in-order", lambda served: served.push(BARS), now=now)
    assert after(tmp_path / "backfilled", backfilled, now=now) == in_order


def test_a_slight_revision_waits_for_the_night(tmp_path, clock):
    with serving(settings_for(tmp_path), clock) as served:
        served.push(BARS[:390])
        before = trainings(served.service)
        for row in range(390, 400):
            served.push(with_bad_tick(BARS[row : row + 1], 1.0002))
            served.push(BARS[row : row + 1])
        finish_training(served.service)
        assert trainings(served.service) == before
    clock.now += DAY
    with opened(settings_for(tmp_path), clock) as service:
        finish_training(service)
        learned = service.registry.series[X].state.forecaster.to_bytes()
    with opened(settings_for(tmp_path / "twin"), clock) as service:
        hand_in(service, BARS[:390])
        hand_in(service, BARS[390:400])
        assert service.registry.series[X].state.forecaster.to_bytes() == learned


def new_york_bars(count, first_day):
    bars = simulated_bars(8 * count, Timeframe.M15, start=at(f"{first_day}T00:00Z"))
    market = market_of(zone=None, calendar="XNYS")
    return bars[np.array([market.trades_at(time) for time in bars.time.tolist()])][:count]


def test_a_calendar_that_is_added_counts_as_if_it_had_always_been_there(tmp_path):
    bars = new_york_bars(500, "2024-02-26")
    plain = pushed("X", "15m", timezone="Europe/London")
    hours, now = pushed("X", "15m", calendar="XNYS"), int(bars.time[-1]) + DAY

    def edited(served):
        served.push(bars[:480], timeframe="15m")
        served.service.follow(settings_for(tmp_path / "edited", hours))
        assert status(served, "X/15m")["calendar"] == "XNYS"
        return served.push(bars[480:], timeframe="15m")

    always = after(tmp_path / "always", lambda s: s.push(bars, timeframe="15m"), hours, now=now)
    assert after(tmp_path / "edited", edited, plain, now=now) == always


def test_a_session_is_recognised_from_the_bars_across_a_clock_change(tmp_path, clock):
    bars = new_york_bars(700, "2024-02-20")
    with serving(settings_for(tmp_path, pushed("X", "15m")), clock) as served:
        for start in range(0, 700, 50):
            served.push(bars[start : start + 50], timeframe="15m")
        rows, found = history(served, "X/15m"), status(served, "X/15m")
    assert [row["target_time"] for row in rows[:-1]] == [row["bar_time"] for row in rows[1:]]
    assert (found["timezone"], found["calendar"]) == ("America/New_York", "XNYS")
    assert "recognised from its bars as those of XNYS" in found["notes"][0]


def test_a_new_cost_counts_as_if_it_had_always_been_set(tmp_path):
    bars = simulated_bars(2_500, autocorrelation=0.5)
    cheap, dear = pushed(cost_bps=1), pushed(cost_bps=500)

    def edited(served):
        assert served.push(bars[:-1]).json()["signal"] == 0
        served.service.follow(settings_for(tmp_path / "edited", cheap))
        served.service.jobs.wait()
        return served.push(bars[-1:])

    now = int(bars.time[-1]) + HOUR + 1
    row = after(tmp_path / "edited", edited, dear, now=now)[0]
    assert row == after(tmp_path / "always", lambda s: s.push(bars), cheap, now=now)[0]
    assert row["reason"] in ("edge", "below_cost")


class Delayed:
    timeframes = ("1h",)
    leader = simulated_bars(2_500, seed=2, clustering=0)

    def fetch(self, symbol, timeframe, start, now):
        bars = self.leader if symbol == "Y" else led_by(self.leader, 1)
        return Reply(bars, Market("UTC", "24/7"), delay_seconds=600 * (symbol == "Y"))


def test_an_input_counts_by_the_delay_that_its_source_declares(tmp_path):
    series = {"symbol": "X", "source": "own", "timeframes": ["1h"], "inputs": ["own:Y"]}
    settings = settings_for(tmp_path, series, sources={"own": ""})
    with serving(settings, ManualClock(at("2021-01-01T00:00Z")), {"own": Delayed()}) as served:
        served.service.collector.poll()
        served.service.collector.wait()
        found = status(served)
    assert found["input_delay_seconds"] == [600]
    assert found["record"]["replay"]["overall"]["hit_rate"] < 0.53


def test_stored_bars_whose_close_is_their_first_price_are_passed_over(tmp_path, clock):
    days, feed = simulated_bars(900, Timeframe.D1), X._replace(timeframe=Timeframe.D1)
    stale = Bars(days.time[:500], days.values[:500].copy())
    stale.values[:, CLOSE] = stale.values[:, OPEN]
    settings = settings_for(tmp_path, pushed("X", "1d"))
    with opened(settings, clock) as service:
        service.store.commit([WriteBatch(BarUpdate(feed, Market(), stale))])
    with serving(settings, clock) as served:
        assert status(served, "X/1d")["bars"] == 0
        served.push(days[500:], timeframe="1d")
        found = status(served, "X/1d")
        assert len(served.service.store.bars(feed)) == 900
    assert (found["bars"], found["record"]["replay"]["overall"]["bars"]) == (400, 350)
    assert "neither learned from nor counted" in found["notes"][0]


def test_weeks_that_format_1_summed_from_yahoos_fx_days_are_passed_over(tmp_path, clock):
    feed = Feed("yahoo", "EURUSD=X", Timeframe.W1)
    weeks = BarUpdate(feed, Market(), simulated_bars(320, Timeframe.W1))
    settings = settings_for(tmp_path, {"symbol": feed.symbol, "timeframes": ["1wk"]})
    cursor = {"fingerprint": "1", "live_from": 0, "night": 0, "bar_time": int(weeks.bars.time[-1])}
    saved = Checkpoint.of(json.dumps(cursor), b"", Record().to_bytes(), None)
    with open_store(tmp_path) as store:
        store.commit([WriteBatch(weeks, saved)])
    with closing(sqlite3.connect(tmp_path / "nextbar.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '5'")  # which has these tables
    for seed in (0, 1):
        with serving(settings.model_copy(update={"seed": seed}), clock) as served:
            assert status(served, "EURUSD=X/1wk")["bars"] == 0


def test_a_series_that_changes_its_source_keeps_its_rows(tmp_path, url, clock):
    file = {"symbol": "X", "source": "file", "timeframes": ["1h"], "path": tmp_path / "x.csv"}
    with serving(settings_for(tmp_path, database_url=url), clock) as served:
        served.push(BARS[:800])
        issued = history(served)
        as_csv(BARS[500:], file["path"])
        clock.now = int(BARS.time[-1]) + HOUR + 1
        served.service.follow(settings_for(tmp_path, file, database_url=url))
        served.service.collector.poll()
        served.service.collector.wait()
        assert status(served)["bars"] == 900
        rows = history(served)
    assert (rows[: len(issued)], len(rows)) == (issued, 851)


def test_an_input_that_becomes_a_series_keeps_its_history(tmp_path, url, clock):
    file = {"symbol": "F", "source": "file", "path": as_csv(BARS[:400], tmp_path / "f.csv")}
    clock.now = int(BARS.time[403])
    with serving(settings_for(tmp_path, pushed(inputs=[file]), database_url=url), clock) as served:
        for series in ([], [file | {"timeframes": ["1h"]}]):
            if series:
                clock.now += 5
                as_csv(BARS[399:402], file["path"])
                served.service.follow(settings_for(tmp_path, *series, database_url=url))
            served.service.collector.poll()
            served.service.collector.wait()
        assert status(served, "F/1h")["bars"] == 402


def test_a_refused_reload_changes_nothing(tmp_path, clock):
    own = {"symbol": "Z", "source": "own", "timeframes": ["5m"]}
    with serving(settings_for(tmp_path, sources={"own": ""}), clock, {"own": Delayed()}) as served:
        served.push(BARS[:400])
        served.service.reload(lambda: settings_for(tmp_path, own, sources={"own": ""}))
        assert "no 5m bars" in served.service.manager.reload_error
        assert served.push(BARS[400:401]).json()["bar_time"] == iso(BARS.time[400])


def test_the_last_model_serves_when_training_fails_across_a_night(tmp_path, clock, monkeypatch):
    with serving(settings_for(tmp_path), clock) as served:
        model = served.push(BARS[:400]).json()["model"]
        with monkeypatch.context() as patch:
            patch.setattr(retraining, "train", lambda *_: 1 / 0)
            for bars in (BARS[400:415], BARS[415:417]):
                row = served.push(bars).json()
                assert (row["bar_time"], row["model"]) == (iso(bars.time[-1]), model)
        assert "ZeroDivisionError" in status(served)["last_error"]
        assert served.push(BARS[417:419]).json()["model"] != model


def test_rows_of_a_commit_that_succeeded_but_raised_are_streamed(tmp_path, clock, monkeypatch):
    with serving(settings_for(tmp_path), clock) as served:
        served.push(BARS[:400])
        store, seen = served.service.store, served.service.cache.last_event

        def cut_off(batches, commit=store.commit):
            commit(batches)
            raise StoreError("the connection was lost")

        with monkeypatch.context() as patch:
            patch.setattr(store, "commit", cut_off)
            assert served.push(BARS[400:401]).status_code == 503
        served.push(BARS[401:402])
        streamed = [cached.forecast.bar_time for _, cached in served.service.cache.after(seen)]
    assert streamed == BARS.time[400:402].repeat(3).tolist()


def test_pruned_rows_stay_in_the_record_and_are_not_made_again(tmp_path, clock):
    with serving(settings_for(tmp_path, retention_days=10), clock) as served:
        served.push(BARS)
        record = status(served)["record"]["replay"]["overall"]
        served.service.upkeep()
        kept = history(served)
        finish_training(served.service)
        served.service.follow(settings_for(tmp_path, retention_days=10, seed=1))
        assert status(served)["record"]["replay"]["overall"] == pytest.approx(record)
        assert history(served) == kept
    assert (len(kept), record["bars"]) == (252, 850)


def test_a_slow_rebuild_holds_up_neither_forecasts_nor_the_stop(tmp_path):
    config = tmp_path / "nextbar.toml"
    listed = '[[series]]\nsymbol = "{}"\nsource = "push"\ntimeframes = ["1h"]\n'
    config.write_text(listed.format("Y") + listed.format("X"))
    with started(tmp_path, "serve", "--config", config) as served:

        def push(symbol, bars):
            reply = served.http.post(f"/v1/bars/{symbol}/1h", json=as_json(bars), headers=BEARER)
            assert reply.json()["bar_time"] == iso(bars.time[-1])

        def state():
            return served.http.get("/v1/series/X/1h").json()["state"]

        push("X", BARS[:890])
        config.write_text(config.read_text() + f"layers = {[512] * 8}\n")
        served.process.send_signal(signal.SIGHUP)
        eventually(lambda: state() == "rebuilding")
        push("Y", BARS[:400])
        push("X", BARS[890:891])
        assert state() == "rebuilding"
        served.process.terminate()
        assert served.process.wait(5) == 0


@contextmanager
def training_held_up(monkeypatch):
    """Gives an event that is set once a training has begun. None ends within the block."""
    begun, released = threading.Event(), threading.Event()

    def held_up(*job, train=retraining.train):
        begun.set()
        released.wait()
        return train(*job)

    monkeypatch.setattr(owner, "HOLD_SECONDS", 0)
    monkeypatch.setattr(retraining, "train", held_up)
    try:
        yield begun
    finally:
        released.set()


@pytest.mark.parametrize(
    ("damage", "edit"), [("DELETE FROM models", {}), ("", {"cost_bps": 50, "horizons": [3]})]
)
def test_the_base_model_serves_while_a_state_cannot(tmp_path, clock, monkeypatch, damage, edit):
    with serving(settings_for(tmp_path), clock) as served:
        served.push(BARS[:400])
    with closing(sqlite3.connect(tmp_path / "nextbar.db")) as database, database:
        database.execute(damage)
    with ExitStack() as running:
        with training_held_up(monkeypatch):
            served = running.enter_context(serving(settings_for(tmp_path, pushed(**edit)), clock))
            rows = [served.push(BARS[n : n + 1]).json() for n in (400, 401)]
            assert served.http.get("/v1/series/X/1h").json()["state"] == "rebuilding"
        assert [(row["bar_time"], row["model"][:4], row["origin"]) for row in rows] == [
            (iso(time), "base", "live") for time in BARS.time[400:402]
        ]
        found = status(served)
        assert (found["state"], found["bars"]) == ("ok", 402)
        assert found["record"]["live"]["overall"]["bars"] == 2
        assert found["record"]["replay"]["overall"]["bars"] == 350
        assert history(served)[-1] | {"status": "ok"} == rows[-1]
        assert served.push(BARS[402:403]).json()["model"].startswith("mlp")


def test_a_correction_reaches_a_history_that_is_still_being_learned(tmp_path, monkeypatch):
    def corrected(served):
        write = served.service.pipeline.write
        with training_held_up(monkeypatch) as begun:
            write([BarUpdate(X, Market(), BARS[:400].merged(with_bad_tick(BARS[390:391])))])
            assert begun.wait(30)
            write([BarUpdate(X, Market(), BARS[390:391])])
        served.service.jobs.wait()
        return served.push(BARS[400:402])

    now = int(BARS.time[-1]) + DAY
    clean = after(tmp_path / "clean", lambda served: served.push(BARS[:402]), now=now)
    assert after(tmp_path / "corrected", corrected, now=now) == clean


COUNT = 440
EDITS = (
    {},
    {"seed": 3},
    {"window": 2},
    {"timezone": "Asia/Tokyo"},
    {"cost_bps": 1},
    {"horizons": [5]},
)
SPANS = st.tuples(st.integers(0, COUNT - 2), st.integers(1, 400))
EVENTS = st.one_of(
    st.tuples(st.sampled_from(["push", "push", "input", "tick", "delete"]), SPANS),
    st.tuples(st.just("edit"), st.sampled_from(EDITS)),
    st.tuples(st.sampled_from(["restart", "settle"]), st.none()),
)


@settings(max_examples=15)
@given(events=st.lists(EVENTS, min_size=4, max_size=12), final=st.sampled_from(EDITS))
def test_however_the_bars_came_the_next_forecasts_are_those_of_a_twin(
    tmp_path_factory, events, final
):
    own, other = BARS[: COUNT + 3], simulated_bars(COUNT + 3, seed=1)
    began = int(own.time[COUNT - 60])  # so that the last bars are retrained on nightly

    def configured(folder, edit):
        return settings_for(folder, pushed("X", inputs=["push:Y"], **edit), pushed("Y"))

    def send(service, feed, bars, deleted=None):
        service.pipeline.write([BarUpdate(feed, service.pushed_market(feed), bars, None, deleted)])

    def begin(service):
        send(service, Y, other[:1])
        send(service, X, own[:1])
        service.jobs.wait()
        service.clock.now = int(own.time[COUNT])

    def next_rows(service):
        service.follow(configured(service.settings.data_dir, final))
        send(service, Y, other[:COUNT])
        send(service, X, own[:COUNT])
        service.jobs.wait()
        service.clock.now += DAY
        for feed, bars in ((Y, other), (X, own)):
            finish_training(service)
            send(service, feed, bars[COUNT:])
        service.jobs.wait()
        return [row for row in all_rows(service, X) if row.bar_time >= own.time[COUNT]]

    folder, clock, issued, edit = tmp_path_factory.mktemp("any"), ManualClock(began), set(), {}
    with ExitStack() as running, pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, "HOLD_SECONDS", 0)
        begin(service := running.enter_context(opened(configured(folder, edit), clock)))
        for kind, value in events:
            rows = slice(value[0], min(sum(value), COUNT)) if isinstance(value, tuple) else None
            if kind in ("push", "tick") and own.time[rows.stop] >= began:
                # A live bar that lacked its input would be learned without it, unlike the twin's.
                send(service, Y, other[: rows.stop])
            match kind:
                case "push":
                    send(service, X, own[rows])
                case "input":
                    send(service, Y, other[: max(rows.stop, 200)])
                case "tick":
                    send(service, X, with_bad_tick(own[rows][-1:]))
                case "delete":
                    send(service, X, Bars.empty(), tuple(own[rows].time[[0, -1]].tolist()))
                case "edit":
                    service.follow(configured(folder, edit := value))
                case "restart":
                    running.close()
                    service = running.enter_context(opened(configured(folder, edit), clock))
                case "settle":
                    service.jobs.wait()
            issued |= set(all_rows(service, X))
        found = next_rows(service)
        assert issued <= set(all_rows(service, X))
    twin = configured(tmp_path_factory.mktemp("twin"), final)
    with opened(twin, ManualClock(began)) as service:
        begin(service)
        assert found == next_rows(service)
    assert len(found) == 3 * len({1, *final.get("horizons", (5, 20))})
