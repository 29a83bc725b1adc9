"""Pushes, files, fetches and replay judge bars alike, through the real service."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from nextbar.bars import CLOSE, HIGH, OPEN, Bars, Feed
from nextbar.clock import iso
from nextbar.errors import NextbarError
from nextbar.files import read_bars
from nextbar.ingest.fetching.subscription import fetch_history
from nextbar.ingest.sanity import stale_runs
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.research.dataset import load_dataset
from nextbar.research.replay import replay
from nextbar.sources.catalogue import sources_of
from nextbar.sources.protocol import Reply
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import DAY, HOUR, Timeframe
from tests.support.clock import at
from tests.support.market import as_csv, as_json
from tests.support.running import BEARER, all_rows, opened, pushed, serving, settings_for
from tests.support.shared import DATA, listed, needs_data

# Too few for backprop, so that nothing is trained.
BARS, OTHER = simulated_bars(280), simulated_bars(280, seed=1)
DAYS = simulated_bars(200, Timeframe.D1)


def scaled(bars, factor):
    return Bars(bars.time, bars.values * [factor, factor, factor, factor, 1])


def shifted(bars, seconds):
    return Bars(bars.time + seconds, bars.values)


def stale(bars):
    values = bars.values.copy()
    values[:, CLOSE] = values[:, OPEN]
    return Bars(bars.time, values)


def assert_same(found, expected):
    np.testing.assert_array_equal(found.time, expected.time)
    np.testing.assert_allclose(found.values, expected.values, rtol=1e-12)


class Memory:
    """A source that gives the bars that it holds."""

    poll_seconds = 2.0

    def __init__(self, timeframe, **bars):
        self.timeframes, self.bars = [timeframe], bars

    def fetch(self, symbol, timeframe, start, now):
        return Reply(self.bars[symbol].between(start, None), Market())


def look(service):
    service.clock.now += 2
    service.collector.poll()
    service.collector.wait()
    service.jobs.wait()


def post(served, rows, series="X/1h"):
    rows = as_json(rows) if isinstance(rows, Bars) else rows
    return served.http.post(f"/v1/bars/{series}", content=json.dumps(rows), headers=BEARER)


def stored(served, symbol="X", timeframe="1h"):
    return served.service.store.bars(Feed("push", symbol, Timeframe(timeframe)))


def stamped(*times):
    return [row | {"time": time} for row, time in zip(as_json(BARS), times, strict=False)]


@pytest.fixture
def served(tmp_path, clock):
    calendars = [pushed(name, "1d", calendar=name) for name in ("CMES", "FX")]
    series = [pushed(), pushed("D", "1d"), pushed("W", "1wk", calendar="XNYS"), *calendars]
    series.append(pushed("NY", calendar="XNYS"))
    with serving(settings_for(tmp_path, *series), clock) as running:
        yield running


@pytest.mark.parametrize("missed", [0, 30])
def test_a_bar_off_the_grid_is_refused_and_blocks_nothing(served, missed):
    post(served, BARS[: 100 - missed])
    reply = post(served, shifted(BARS[100:101], HOUR // 2))
    assert (reply.status_code, "grid" in reply.text) == (422, True)
    assert post(served, BARS).is_success


def test_a_short_first_hour_is_taken_bar_by_bar_as_each_closes(served, clock):
    for day in ("2025-01-02", "2025-01-03"):
        for start in ("14:30", "15:00", "16:00", "17:00", "18:00", "19:00", "20:00"):
            clock.now = at(f"{day}T{start[:2]}:00Z") + HOUR
            if start == "14:30" and day == "2025-01-02":  # nothing shows the grid yet
                clock.now += HOUR
            assert post(served, stamped(f"{day}T{start}Z"), "NY/1h").is_success


def test_a_close_far_above_its_high_is_refused_by_every_door(served, tmp_path):
    bars = BARS[:20].copy()
    bars.values[7, CLOSE] = 100 * bars.values[7, HIGH]
    reply = post(served, bars)
    assert (reply.status_code, "row 8" in reply.text, "enclose" in reply.text) == (422, True, True)
    with pytest.raises(NextbarError, match=r"line 9.*enclose"):
        read_bars(as_csv(bars, tmp_path / "x.csv"))
    fetched = fetch_history(Memory("1h", X=bars), "X", Timeframe.H1, int(BARS.time[-1]))
    assert_same(fetched.bars, bars[np.arange(20) != 7])


@pytest.mark.parametrize(
    "wrong", [shifted(BARS[80:], 3 * HOUR), shifted(BARS[80:200], -3 * HOUR), OTHER[80:]]
)
def test_a_batch_that_contradicts_many_bars_needs_replace(served, wrong):
    post(served, BARS)
    reply = post(served, wrong)
    assert (reply.status_code, "replace=true" in reply.text) == (409, True)
    assert_same(stored(served), BARS)
    wrong = wrong[np.arange(len(wrong)) != 5]
    assert post(served, wrong, "X/1h?replace=true").is_success
    assert_same(stored(served), BARS.without(wrong.time[0], wrong.time[-1]).merged(wrong))


@pytest.mark.parametrize("batches", [[(0, 280)], [(0, 99), (99, 280)], [(99, 280), (0, 99)]])
def test_corrections_and_splits_need_no_flag(served, batches):
    post(served, BARS.merged(scaled(BARS[::40], 0.1)))
    assert post(served, BARS).is_success
    split = Bars(BARS.time, scaled(BARS, 1 / 7).values.round(2)).merged(BARS[250:])
    for start, stop in batches:
        assert post(served, split[start:stop]).is_success
    assert_same(stored(served), split)


def test_bars_resent_without_volume_keep_it(served):
    post(served, BARS)
    revised = BARS.merged(scaled(BARS[-2:], 1.001))
    assert post(served, [row | {"volume": None} for row in as_json(revised)]).is_success
    assert_same(stored(served), revised)


@pytest.mark.parametrize(("calendar", "hour"), [("CMES", 22), ("FX", 21)])
def test_a_day_may_be_stamped_at_an_open_on_its_eve(served, clock, calendar, hour):
    rows = stamped(f"2025-05-12T{hour}:00Z", f"2025-05-13T{hour}:00Z")
    dates = np.array([at("2025-05-13T00:00Z"), at("2025-05-14T00:00Z")])
    clock.now = at("2025-05-14T20:59Z")
    assert post(served, rows, f"{calendar}/1d").status_code == 422
    clock.now = at(f"2025-05-14T{hour}:00Z")
    assert post(served, rows, f"{calendar}/1d").is_success
    assert stored(served, calendar, "1d").time.tolist() == dates.tolist()


@pytest.mark.parametrize("time", ["2025-05-13", "2025-05-11T16:00Z"])
def test_a_refused_day_names_the_settings_that_would_help(served, clock, time):
    clock.now = at("2025-05-13T21:06Z")
    detail = post(served, stamped(time), "D/1d").json()["detail"]
    assert "`calendar`" in detail
    assert "`timezone`" in detail


@pytest.mark.parametrize(("stamps", "mondays"), [("open", "02-10 02-17"), ("close", "02-03 02-10")])
def test_weeks_dated_on_sunday_need_stamps(served, tmp_path, clock, stamps, mondays):
    clock.now = at("2025-02-28T21:00Z")
    weeks = stamped("2025-02-09", "2025-02-16")
    reply = post(served, weeks, "W/1wk")
    assert (reply.status_code, "`stamps`" in reply.text) == (422, True)
    (tmp_path / "told").mkdir()
    with serving(settings_for(tmp_path / "told", pushed("W", "1wk", stamps=stamps)), clock) as told:
        assert post(told, weeks, "W/1wk").is_success
        assert [iso(time)[5:10] for time in stored(told, "W", "1wk").time] == mondays.split()


@pytest.mark.parametrize("late", [0, HOUR])
def test_an_input_with_the_same_prices_a_bar_apart_is_noted(tmp_path, clock, late):
    with serving(settings_for(tmp_path, pushed(inputs=["push:Y"]), pushed("Y")), clock) as both:
        assert post(both, BARS[:40], "Y/1h").is_success
        assert post(both, shifted(BARS[:40], late)).is_success
        assert ("`stamps`" in both.http.get("/v1/series").text) == bool(late)


def test_weeks_dated_on_friday_carry_their_monday(served, clock):
    clock.now = at("2025-02-28T21:00Z")
    assert post(served, stamped("2025-02-14", "2025-02-28"), "W/1wk").is_success
    assert post(served, stamped("2025-02-18"), "W/1wk").is_success  # after a holiday
    dates = [iso(time)[5:10] for time in stored(served, "W", "1wk").time]
    assert dates == ["02-10", "02-17", "02-24"]


def test_stale_closes_are_refused_by_every_door(served, tmp_path, clock):
    bars, cause = stale(DAYS), "first price"
    assert cause in post(served, bars, "D/1d").text
    with pytest.raises(NextbarError, match=cause):
        read_bars(as_csv(bars, tmp_path / "x.csv"))
    with pytest.raises(NextbarError, match=cause):
        fetch_history(Memory("1d", X=bars), "X", Timeframe.W1, int(clock.now))
    replies = [post(served, bars[row : row + 1], "D/1d") for row in range(60)]
    assert all(cause in reply.text for reply in replies[40:])
    assert post(served, DAYS, "D/1d").is_success
    assert_same(stored(served, "D", "1d"), DAYS)


def test_an_open_copied_from_the_close_is_not_a_stale_close():
    values = DAYS.values * [1, 1.003, 0.997, 1, 1]
    values[:, OPEN] = values[:, CLOSE]
    assert stale_runs(Bars(DAYS.time, values), Timeframe.D1) == []


@pytest.mark.parametrize("runs", [[(100, 122)], [(40, 70), (130, 160)]])
def test_a_stale_run_leaves_out_only_itself(served, clock, runs):
    values = DAYS.values.copy()
    for start, stop in runs:
        values[start:stop] = stale(DAYS).values[start:stop]
    bars, feed = Bars(DAYS.time, values), Feed("push", "D", Timeframe.D1)
    sound = fetch_history(Memory("1d", X=bars), "X", Timeframe.D1, int(clock.now)).bars
    lost = set(np.flatnonzero(~np.isin(DAYS.time, sound.time)))
    assert lost >= {row for start, stop in runs for row in range(start, stop)}
    assert lost <= {row for start, stop in runs for row in range(start - 3, stop + 3)}

    # Pushed singly, the first bars of a run are stored before anything can tell.
    served.service.change_bars(lambda: BarUpdate(feed, Market(), bars[1:]))
    assert post(served, bars[:1], "D/1d").is_success  # an older bar sets off a rebuild
    served.service.jobs.wait()
    status = served.service.status(feed)
    assert status.bars == len(sound)
    assert sum("first price" in note for note in status.notes) == len(runs)
    assert served.service.store.latest(feed)[0].bar_time == DAYS.time[-1]


@pytest.mark.parametrize(("step", "status"), [(15, 409), (279, 409), (3, 409), (2, 200)])
def test_a_replacement_may_not_delete_far_more_than_it_brings(served, step, status):
    post(served, BARS)
    corrections = scaled(BARS[::step], 1.0001)
    reply = post(served, corrections, "X/1h?replace=true")
    assert (reply.status_code, "DELETE" in reply.text) == (status, status == 409)
    assert_same(stored(served), BARS if status == 409 else corrections.merged(BARS[-1:]))


@pytest.mark.parametrize(
    "wrong",
    [
        scaled(BARS[190:201], 220),
        scaled(BARS[199:200], 1 / 220),
        scaled(BARS[100:105], 2),
        scaled(OTHER[189:230], 220),
    ],
)
def test_a_correction_to_another_price_level_needs_replace(served, wrong):
    post(served, BARS[:200])
    reply = post(served, wrong)
    assert (reply.status_code, "replace=true" in reply.text) == (409, True)
    assert_same(stored(served), BARS[:200])
    assert post(served, wrong, "X/1h?replace=true").is_success


@pytest.mark.parametrize(
    ("batch", "jump"),
    [
        (scaled(BARS[200:250], 220), 200),
        (BARS[195:200].merged(scaled(BARS[200:201], 0.5)), 200),
        (scaled(BARS[150:201], 0.25), 150),
    ],
)
def test_what_may_be_a_split_is_taken_and_noted_until_history_is_restated(served, batch, jump):
    def notes():
        return " ".join(served.service.status(Feed("push", "X", Timeframe.H1)).notes)

    post(served, BARS[:200])
    assert post(served, batch).is_success
    assert f"jumps on {iso(BARS.time[jump])[:16].replace('T', ' ')}" in notes()
    factor = batch.close[-1] / BARS.between(None, batch.time[-1]).close[-1]
    assert post(served, scaled(BARS[:200], factor)).is_success
    assert "jumps" not in notes()


@pytest.mark.parametrize("seconds", [HOUR // 2, 7])
def test_a_row_inside_another_bar_passes_no_door(served, tmp_path, seconds):
    bars = BARS[:100].merged(shifted(BARS[50:51], seconds))
    reply = post(served, bars)
    assert (reply.status_code, "index 51" in reply.text) == (422, True)
    with pytest.raises(NextbarError, match=r"line 53.*inside another"):
        read_bars(as_csv(bars, tmp_path / "x.csv"))
    fetched = fetch_history(Memory("1h", X=bars), "X", Timeframe.H1, int(BARS.time[-1]))
    assert_same(fetched.bars, BARS[:100])


def test_a_bar_off_the_grid_passes_no_door(served, tmp_path):
    sound = BARS[:100].without(BARS.time[50], BARS.time[52])
    bars = sound.merged(shifted(BARS[51:52], 20 * 60))
    assert "grid" in post(served, bars).json()["detail"]
    found = read_bars(as_csv(bars, tmp_path / "x.csv"))
    assert_same(found.bars, sound)
    assert found.notes == (
        "Dropped 1 row off the grid of the other bars (the first at line 52),"
        " dated '2020-01-03T03:20:00Z'.",
    )
    fetched = fetch_history(Memory("1h", X=bars), "X", Timeframe.H1, int(BARS.time[-1]))
    assert_same(fetched.bars, sound)


def file_series(path, timeframe="1h", symbol="X", **more):
    return {"symbol": symbol, "source": "file", "path": path, "timeframes": [timeframe]} | more


def opened_with(folder, clock, entries, source):
    """The source is handed in directly, so its class in the settings is never imported."""
    settings = settings_for(folder, *entries, sources={"memory": "unused:Source"})
    return opened(settings, clock, {**sources_of(settings_for(folder)), "memory": source})


@pytest.mark.parametrize("source", ["file", "memory"])
def test_sound_bars_take_the_place_of_stale_ones(tmp_path, clock, source):
    entry = {"symbol": "X", "source": source, "timeframes": ["1d"]}
    if source == "file":
        entry["path"] = as_csv(DAYS, tmp_path / "x.csv")
    feed = Feed(source, "X", Timeframe.D1)
    with opened_with(tmp_path, clock, [entry], Memory("1d", X=DAYS)) as service:
        service.pipeline.write([BarUpdate(feed, Market(), scaled(stale(DAYS), 1.0001))])
        look(service)
        assert_same(service.store.bars(feed), DAYS)


def test_a_series_follows_its_whole_file(tmp_path, clock):
    path, feed = tmp_path / "x.csv", Feed("file", "X", Timeframe.H1)
    corrected = BARS.merged(scaled(BARS[20:21], 1.02))
    thinned = corrected.without(BARS.time[30], BARS.time[31])
    with opened(settings_for(tmp_path, file_series(path)), clock) as service:
        for bars in BARS[130:], BARS, corrected, thinned, scaled(thinned, 0.25):
            as_csv(bars, path)
            look(service)
            assert_same(service.store.bars(feed), bars)


@pytest.mark.parametrize(
    "other",
    [OTHER, scaled(OTHER, 3), scaled(OTHER[200:], 3), shifted(OTHER, 90 * DAY), OTHER[195:]],
)
def test_another_instrument_is_never_spliced_on(tmp_path, clock, other):
    path, feed = as_csv(BARS[:200], tmp_path / "x.csv"), Feed("file", "X", Timeframe.H1)
    with opened(settings_for(tmp_path, file_series(path)), clock) as service:
        look(service)
        elsewhere = file_series(as_csv(other, tmp_path / "y.csv"))
        service.reload(lambda: settings_for(tmp_path, elsewhere))
        look(service)
        state, detail = service.monitor.condition(service.registry.series[feed])
        assert (state, "another instrument" in detail, "`path`" in detail) == (
            "failing",
            True,
            True,
        )
        assert_same(service.store.bars(feed), BARS[:200])
        as_csv(BARS[200:], tmp_path / "y.csv")
        look(service)
        assert_same(service.store.bars(feed), BARS)


@pytest.mark.parametrize("timeframe", ["1h", "4h", "1d"])
@pytest.mark.parametrize("edit", [{"timezone": "Asia/Kolkata"}, {"stamps": "close"}])
def test_a_file_is_followed_under_its_new_times(tmp_path, clock, timeframe, edit):
    path = as_csv(BARS, tmp_path / "x.csv", offset="")
    feed, edited = Feed("file", "X", Timeframe(timeframe)), file_series(path, timeframe, **edit)
    with opened(settings_for(tmp_path / "twin", edited), clock) as twin:
        look(twin)
        expected = twin.store.bars(feed)
    with opened(settings_for(tmp_path, file_series(path, timeframe)), clock) as service:
        look(service)
        service.reload(lambda: settings_for(tmp_path, edited))
        look(service)
        assert service.collector.health(feed).error is None
        assert_same(service.store.bars(feed), expected)


def summed_by_pandas(bars, timeframe):
    """Without the first bar if that is partial."""
    groups = pd.DataFrame(bars.values).groupby(bars.time // timeframe.seconds * timeframe.seconds)
    frame = groups.agg({0: "first", 1: "max", 2: "min", 3: "last", 4: "sum"})
    return Bars(frame.index.to_numpy(), frame.to_numpy()).between(bars.time[0], None)


@pytest.mark.parametrize(("seed", "name"), list(enumerate(["1h", "4h", "4h", "1d"])))
def test_every_door_gives_the_same_bars_and_rows(tmp_path, clock, seed, name):
    random, timeframe = np.random.default_rng(seed), Timeframe(name)
    count = 340 * timeframe.seconds // HOUR
    kept = (random.random(count) > 0.02) & (np.arange(count) >= random.integers(1, 4))
    fine = {s: simulated_bars(count, seed=10 * seed + n)[kept] for n, s in enumerate("XY")}
    paths = {s: as_csv(bars, tmp_path / f"{s}.csv") for s, bars in fine.items()}
    coarse = {s: summed_by_pandas(bars, timeframe) for s, bars in fine.items()}
    clock.now = int(fine["X"].time[-1]) + 30 * DAY

    def result(service, source):
        service.jobs.wait()
        feed = Feed(source, "X", timeframe)
        assert_same(service.store.bars(feed._replace(symbol="Y")), coarse["Y"])
        return service.store.bars(feed), all_rows(service, feed)

    results = []
    for source in ("file", "memory"):
        own, extra = (
            {"symbol": s, "source": source} | ({"path": paths[s]} if source == "file" else {})
            for s in "XY"
        )
        entry = own | {"timeframes": [name], "inputs": [extra]}
        with opened_with(tmp_path / source, clock, [entry], Memory("1h", **fine)) as service:
            look(service)
            results.append(result(service, source))
    entries = pushed("Y", name), pushed("X", name, inputs=[{"symbol": "Y", "source": "push"}])
    with serving(settings_for(tmp_path / "push", *entries), clock) as served:
        for symbol in "YX":
            rows = as_json(coarse[symbol])
            random.shuffle(rows)
            assert post(served, rows, f"{symbol}/{name}").is_success
        results.append(result(served.service, "push"))
    (tmp_path / "nextbar.toml").write_text(
        f"[[series]]\nsymbol = 'X'\nsource = 'file'\npath = '{paths['X']}'\n"
        f"inputs = [{{symbol = 'Y', source = 'file', path = '{paths['Y']}'}}]\n"
    )
    dataset = load_dataset(str(paths["X"]), timeframe, config=tmp_path / "nextbar.toml")
    results.append(
        (dataset.bars, [r for s in replay(dataset, int(clock.now)) for r in s.forecasts])
    )

    def numbers(rows):
        return [replace(row, issued_at=0, origin="") for row in rows]

    assert len(results[0][1]) == 3 * (len(coarse["X"]) - 49)
    for bars, rows in results:
        assert_same(bars, coarse["X"])
        assert numbers(rows) == numbers(results[0][1])


@needs_data
def test_no_real_series_is_refused_when_pushed(tmp_path, clock, monkeypatch):
    files = {path.name: read_bars(path) for path in listed("bars")}
    series = [pushed(name, found.timeframe) for name, found in files.items()]
    clock.now = at("2027-01-01T00:00Z")
    with serving(settings_for(tmp_path, *series), clock) as served:
        monkeypatch.setattr(served.service.registry, "readers", {})  # stores without learning
        monkeypatch.setattr(served.service.pipeline, "wait_for", lambda feed, seconds: None)
        for name, found in files.items():
            for start in range(0, len(found.bars), 5_000):
                batch = found.bars[max(0, start - 100) : start + 5_000]
                rows = [row | {"volume": None} for row in as_json(batch)]
                reply = post(served, rows, f"{name}/{found.timeframe}")
                assert reply.is_success, (name, reply.text)


@needs_data
def test_yahoos_daily_fx_export_is_refused():
    with pytest.raises(NextbarError, match="first price"):
        read_bars(DATA / "unsound/yahoo_fx_daily_EURUSD.csv.gz")
