import shutil
import sqlite3
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import time_machine

from nextbar.bars import Bars, Feed
from nextbar.engine import retraining
from nextbar.ingest.update import BarUpdate
from nextbar.live import nightly, rebuild, scheduler
from nextbar.markets import Market
from nextbar.schema import cells_of
from nextbar.sources.simulated import simulated_bars
from nextbar.store import sqlite
from nextbar.timeframes import DAY, HOUR, Timeframe
from nextbar_models import Ensemble
from tests.support.running import (
    eventually,
    finish_training,
    hand_in,
    metric,
    opened,
    pushed,
    serving,
    settings_for,
)

X, Y = (Feed("push", symbol, Timeframe.H1) for symbol in "XY")
BARS = simulated_bars(2_000)


def assert_says_then_recovers(served, caplog, cause, mend):
    before = served.http.get("/v1/forecasts/X/1h").json()["bar_time"]
    refused = served.push(BARS[400:])
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
    served.service.upkeep()
    for text in (refused.text, served.http.get("/readyz").text, served.http.get("/v1/series").text):
        assert cause in text
    assert cause in caplog.text
    assert metric(served.service, "store_failing") == 1
    assert served.http.get("/healthz").is_success
    assert served.http.get("/v1/forecasts/X/1h").json()["bar_time"] == before
    mend()
    served.service.upkeep()
    assert served.http.get("/readyz").is_success
    assert served.push(BARS[400:]).is_success
    assert [row.bar_time for row in served.service.store.forecasts(X)] == BARS.time[49:].tolist()


def test_a_full_disk(tmp_path, clock, caplog):
    with serving(settings_for(tmp_path), clock) as served:
        served.push(BARS[:400])

        def allow(pages):  # SQLite then fails just as it does with no space left
            with served.service.store._database.transaction() as connection:
                connection.exec_driver_sql(f"PRAGMA max_page_count = {pages}").all()

        allow(1)
        assert_says_then_recovers(served, caplog, "disk is full", lambda: allow(10**9))


def test_a_locked_database(tmp_path, clock, caplog, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.01)
    with (
        serving(settings_for(tmp_path), clock) as served,
        closing(sqlite3.connect(tmp_path / "nextbar.db")) as other,
    ):
        served.push(BARS[:400])
        other.execute("BEGIN EXCLUSIVE")
        assert_says_then_recovers(served, caplog, "locked", other.rollback)


@pytest.mark.parametrize("vanish", [shutil.rmtree, lambda folder: (folder / "nextbar.db").unlink()])
def test_a_vanished_database_is_written_out_again_whole(tmp_path, clock, caplog, vanish):
    settings = settings_for(tmp_path / "data")
    with opened(settings, clock) as service:
        hand_in(service, BARS[:400])
        vanish(settings.data_dir)
        hand_in(service, BARS[400:410])
    with opened(settings, clock) as service:
        assert len(service.store.forecasts(X)) == 361
    assert "vanished" in caplog.text


def test_a_training_that_dies_is_reported_and_tried_again(tmp_path, clock, caplog, monkeypatch):
    def dying(*_):
        raise MemoryError

    with serving(settings_for(tmp_path), clock) as served:
        service, first = served.service, served.push(BARS[:405]).json()["model"]
        with monkeypatch.context() as patch:
            patch.setattr(retraining, "train", dying)
            served.push(BARS[405:410])
            finish_training(service)
            assert served.push(BARS[410:411]).json()["model"] == first
            finish_training(service)
        assert "MemoryError" in served.http.get("/v1/series/X/1h").json()["last_error"]
        assert "nightly training failed for 1" in served.http.get("/readyz").json()["warnings"][0]
        assert metric(service, "training_failing", symbol="X", timeframe="1h") == 1
        assert "MemoryError" in caplog.text
        clock.now += nightly.RETRY_SECONDS
        finish_training(service)
        assert served.push(BARS[411:412]).json()["model"] != first
        assert served.http.get("/readyz").json()["warnings"] == []


def test_weights_that_are_not_finite_are_never_promoted(tmp_path, clock, monkeypatch):
    def diverging(*job, train=retraining.train):
        challenger = train(*job)
        return replace(challenger, ensemble=Ensemble(job[0], challenger.ensemble.weights * np.nan))

    with opened(settings_for(tmp_path), clock) as service:
        hand_in(service, BARS[:400])
        monkeypatch.setattr(retraining, "train", diverging)
        hand_in(service, BARS[400:420])
        assert service.store.promotions(X)[0].reason == "not_finite"
        trained = service.store.forecasts(X, int(BARS.time[299]))
        assert {row.model for row in trained} == {"mlp-20200113T110000Z"}


def test_fifty_flat_bars_give_finite_forecasts(tmp_path, clock):
    values = BARS.values[:500].copy()
    values[380:430] = [*[values[379, 3]] * 4, np.nan]
    with opened(settings_for(tmp_path), clock) as service:
        hand_in(service, BARS[:370])
        hand_in(service, Bars(BARS.time[:500], values))
        numbers = np.array([cells_of(row)[4:16] for row in service.store.forecasts(X)])
    assert np.isfinite(numbers).all()
    assert (numbers[:, 9] > numbers[:, 3]).all()


@pytest.mark.parametrize(
    ("damage", "change"),
    [
        ("UPDATE models SET weights = substr(weights, 1, 999) WHERE feed_id = 1", {}),
        ("DELETE FROM models WHERE feed_id = 1", {}),
        ("UPDATE states SET forecaster = zeroblob(length(forecaster)) WHERE feed_id = 1", {}),
        ("UPDATE states SET cursor = '{' WHERE feed_id = 1", {}),
        ("UPDATE states SET record = zeroblob(9) WHERE feed_id = 1", {}),
        ("", {"window": 6}),
        ("", {"inputs": ["push:Y"]}),
    ],
)
def test_a_damaged_or_outdated_model_is_relearned_alone(tmp_path, clock, damage, change):
    with opened(settings_for(tmp_path, pushed("X"), pushed("Y")), clock) as service:
        hand_in(service, BARS[:900], "X")
        hand_in(service, BARS[:900], "Y")
        issued, other = service.store.forecasts(X), service.store.checkpoint(Y)
    with closing(sqlite3.connect(tmp_path / "nextbar.db")) as database, database:
        database.execute(damage)
    settings = settings_for(tmp_path, pushed("X", **change), pushed("Y"))
    with opened(settings, clock) as service:
        assert service.cache.get(X).forecast == issued[-1]
        service.jobs.wait()
        assert metric(service, "trainings_total", outcome="ok") == 2
    with opened(settings, clock) as service:
        assert not service.registry.series[X].unfinished
        hand_in(service, BARS[895:902])
        rows = service.store.forecasts(X)
        assert (rows[:-2], rows[-1].model is None) == (issued, False)
        assert service.registry.series[X].state.record.scores(live=False, recent=False).bars == 851
        assert service.store.checkpoint(Y) == other


def test_a_series_whose_engine_fails_fails_alone(tmp_path, clock, monkeypatch):
    def failing(state, *rest, advance=rebuild.advance):
        return 1 / 0 if state.series.feed == X else advance(state, *rest)

    monkeypatch.setattr(rebuild, "advance", failing)
    with serving(settings_for(tmp_path, pushed("X"), pushed("Y")), clock) as served:
        assert "ZeroDivisionError" in served.push(BARS[:400], "X").json()["detail"]
        assert served.push(BARS[:400], "Y").is_success
        assert [row["state"] for row in served.http.get("/v1/series").json()] == ["failing", "ok"]
        assert served.http.get("/readyz").is_success


def test_a_pushed_series_is_behind_only_while_its_market_trades(tmp_path, clock):
    with serving(settings_for(tmp_path, pushed(calendar="FX")), clock) as served:
        served.push(BARS[:400])  # up to a Friday afternoon
        for hours, behind in ((0, 0), (2, 1), (24, 0)):
            clock.now += hours * HOUR
            assert metric(served.service, "series_behind", symbol="X", timeframe="1h") == behind


@pytest.mark.parametrize("jump", [-DAY, DAY])
def test_the_scheduler_goes_on_after_the_clock_jumps(jump, monkeypatch):
    monkeypatch.setattr(scheduler, "WATCH_SECONDS", 0.01)
    runs = []
    with scheduler.Scheduler({"fetch": (lambda: runs.append(time.time()), 0.5)}, print).running():
        start = eventually(lambda: runs)[0]
        with time_machine.travel(start + jump):
            eventually(lambda: sum(abs(at - start - jump) < HOUR for at in runs) >= 2, 20)


def test_a_series_begun_under_a_wrong_clock_still_trains_nightly(tmp_path, clock):
    with opened(settings_for(tmp_path), clock) as service:
        clock.now = int(BARS.time[0]) + 3_650 * DAY
        service.pipeline.write([BarUpdate(X, Market(), BARS[:400])])
        service.jobs.wait()
        hand_in(service, BARS[400:401])
        hand_in(service, BARS[401:420])
        assert service.store.latest(X)[0].model == "mlp-20200118T000000Z"


def test_a_dead_scheduler_cannot_look_healthy(tmp_path, clock, monkeypatch):
    with serving(settings_for(tmp_path), clock) as served:
        monkeypatch.setattr(scheduler, "STALLED_SECONDS", 0)
        assert served.http.get("/healthz").status_code == 503
        assert served.http.get("/readyz").json()["problems"] == ["the scheduler has stalled"]
