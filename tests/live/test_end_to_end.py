import csv
import math
from itertools import pairwise

import pytest

from nextbar.bars import Feed
from nextbar.clock import iso
from nextbar.formats import csv_header, csv_line
from nextbar.timeframes import DAY, HOUR, Timeframe
from tests.support.clock import ManualClock, at
from tests.support.market import as_csv
from tests.support.programs import free_port
from tests.support.running import all_rows, eventually, nextbar, opened, serving, settings_for
from tests.support.yahoo import StandInYahoo

SERIES = {"symbol": "ACME", "timeframes": ["15m", "1h"]}
FEEDS = [Feed("yahoo", "ACME", Timeframe(name)) for name in SERIES["timeframes"]]
# From a Tuesday, over a half day, a holiday and a weekend.
START, MIDWAY, END = map(at, ("2024-07-02T12:00Z", "2024-07-05T16:40Z", "2024-07-08T21:00Z"))


def run_until(service, end):
    """Moves the clock from one due instant to the next. The real scheduler does all the work."""
    clock, collector = service.clock, service.collector
    everything = service.registry.series.values()

    def fetched():
        due = collector.next_due()
        collector.wait()
        service.jobs.wait()
        return min(due, collector.next_due()) > clock()

    def trainings():
        return service.metrics.registry.get_sample_value(
            "nextbar_trainings_total", {"outcome": "ok"}
        )

    with service.scheduler.running():
        while eventually(fetched) and clock.now < end:
            night, before = (clock.now - 2 * HOUR) // DAY * DAY + DAY + 2 * HOUR, trainings()
            clock.now = min(math.ceil(collector.next_due()), night, end)
            if clock.now == night:
                due = before + sum(item.state.cursor.closed_at > night - DAY for item in everything)
                eventually(lambda due=due: trainings() == due and not service.trainer.queued())


def live_run(folder, *stops):
    clock = ManualClock(START)
    with StandInYahoo(clock) as yahoo:
        yahoo.listing("ACME").listed = START - 75 * DAY
        for stop in stops:
            with opened(settings_for(folder, SERIES), clock) as service:
                run_until(service, stop)
                store, live_from = (
                    service.store,
                    service.registry.series[FEEDS[0]].state.cursor.live_from,
                )
                found = {feed: (store.bars(feed), all_rows(service, feed)) for feed in FEEDS}
    return found, live_from


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    return live_run(tmp_path_factory.mktemp("steady"), END)


@pytest.mark.parametrize(
    ("feed", "live_bars"), [(FEEDS[0], 26 + 14 + 26 + 26), (FEEDS[1], 7 + 4 + 7 + 7)]
)
def test_each_bar_gets_exactly_one_forecast_just_after_it_closes(steady, feed, live_bars):
    bars, rows = steady[0][feed][0], steady[0][feed][1][::3]
    assert [row.bar_time for row in rows] == bars.time[49:].tolist()
    live = [row for row in rows if row.bar_time > START]
    assert [row.origin for row in live] == ["live"] * live_bars
    for row, following in pairwise(live):
        assert row.target_time == following.bar_time
        assert 0 < following.issued_at - row.expires_at <= 120


@pytest.mark.parametrize("feed", FEEDS)
def test_each_nights_model_takes_over_in_the_morning(steady, feed):
    rows = [row for row in steady[0][feed][1] if row.bar_time > START]
    changes = [
        (iso(new.bar_time), new.model[4:12])
        for old, new in pairwise(rows)
        if new.model != old.model
    ]
    assert changes == [
        ("2024-07-03T13:30:00Z", "20240702"),
        ("2024-07-05T13:30:00Z", "20240703"),
        ("2024-07-08T13:30:00Z", "20240705"),
    ]


def test_a_restart_midway_changes_nothing(steady, tmp_path):
    restarted = live_run(tmp_path, MIDWAY, END)[0]
    for feed in FEEDS:
        assert restarted[feed][1] == steady[0][feed][1]


@pytest.mark.parametrize("feed", FEEDS)
@pytest.mark.parametrize("horizon", [1, 5, 20])
def test_replay_gives_the_same_forecasts(steady, feed, horizon, tmp_path):
    (bars, rows), out = steady[0][feed], tmp_path / "rows.csv"
    rows = [row for row in rows if row.horizon == horizon]
    options = (
        "--horizon",
        horizon,
        "--calendar",
        "XNYS",
        "--live-from",
        iso(steady[1]),
        "--out",
        out,
    )
    assert nextbar("replay", as_csv(bars, tmp_path / "ACME.csv"), *options).returncode == 0
    live, replayed = (
        [row | {"issued_at": None, "origin": None} for row in csv.DictReader(lines)]
        for lines in (
            [csv_header(), *(csv_line(feed, row).decode() for row in rows)],
            out.read_text().splitlines(),
        )
    )
    assert replayed == live


def test_a_source_out_of_reach_is_named_once_and_tried_until_it_answers(tmp_path, caplog):
    clock = ManualClock(START)
    with StandInYahoo(clock) as yahoo, serving(settings_for(tmp_path, SERIES), clock) as served:
        yahoo.listing("ACME").listed = START - 75 * DAY
        port, yahoo.port = yahoo.port, free_port()
        run_until(served.service, START + 60)
        reply = served.http.get("/v1/forecasts/ACME/1h")
        assert (reply.status_code, served.http.get("/readyz").status_code) == (503, 200)
        assert "Yahoo cannot be reached" in reply.json()["detail"]
        yahoo.port = port
        run_until(served.service, START + 600)
        assert served.http.get("/v1/forecasts/ACME/1h").json()["status"] == "ok"
    assert caplog.text.count("keeps trying. `nextbar demo` needs no network") == 1
