"""A series that follows a file, through the real service."""

import numpy as np
import pytest

from nextbar.bars import Feed
from nextbar.sources import file
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import DAY, HOUR, MINUTE, Timeframe
from tests.support.market import as_csv
from tests.support.running import opened, settings_for

BARS = simulated_bars(340)
FEED = Feed("file", "X", Timeframe.H1)


def series(path, *timeframes, symbol="X", **more):
    fields = {"symbol": symbol, "source": "file", "path": path}
    return fields | {"timeframes": timeframes or ["1h"]} | more


def closed(count):
    """The instant at which that many of the bars have closed."""
    return int(BARS.time[count - 1]) + HOUR


def look(service, now=None):
    service.clock.now = now or service.clock.now + 2
    service.collector.poll()
    service.collector.wait()
    service.jobs.wait()


def state_of(service):
    return service.monitor.condition(service.registry.series[FEED])


@pytest.fixture
def path(tmp_path, clock):
    clock.now = closed(320)
    return as_csv(BARS[:320], tmp_path / "x.csv")


def append(path, text):
    with path.open("a") as stream:
        stream.write(text)


def line_of(row, folder):
    return as_csv(BARS[row : row + 1], folder / "line.csv").read_text().split("\n", 1)[1]


def test_each_appended_row_gets_a_live_forecast(path, tmp_path, clock):
    with opened(settings_for(tmp_path, series(path)), clock) as service:
        look(service)
        for row in range(320, 324):
            look(service, closed(row + 1))
            append(path, line_of(row, tmp_path))
            look(service)
        rows = service.store.forecasts(FEED, int(BARS.time[320]))
    assert [(row.close, row.origin) for row in rows] == [(c, "live") for c in BARS.close[320:324]]


def test_a_half_written_line_waits_for_its_end(path, tmp_path, clock):
    line = line_of(320, tmp_path)
    with opened(settings_for(tmp_path, series(path)), clock) as service:
        clock.now = closed(321)
        for piece in line[:8], line[8:40], line[40:-4]:
            append(path, piece)
            look(service)
            assert service.store.latest(FEED)[0].bar_time == BARS.time[319]
            assert service.collector.health(FEED).error is None
        append(path, line[-4:])
        look(service)
        np.testing.assert_array_equal(service.store.bars(FEED).values, BARS.values[:321])


def test_a_bar_is_not_used_before_it_has_closed(path, tmp_path, clock):
    with opened(settings_for(tmp_path, series(path)), clock) as service:
        look(service, closed(310) - 1)
        assert service.store.bars(FEED).time[-1] == BARS.time[308]
        look(service, closed(310))
        assert service.store.latest(FEED)[0].bar_time == BARS.time[309]


def test_coarser_bars_are_built_from_whole_runs_of_finer_ones(path, tmp_path, clock):
    with opened(settings_for(tmp_path, series(path, "4h", "1d")), clock) as service:
        look(service)
        days = service.store.bars(FEED._replace(timeframe=Timeframe.D1))
        assert len(service.store.bars(FEED._replace(timeframe=Timeframe.H4))) == 80
    hours = BARS.values[: 13 * 24].reshape(13, 24, 5)
    opens, highs, lows, closes, volumes = hours.transpose(2, 0, 1)
    expected = [opens[:, 0], highs.max(1), lows.min(1), closes[:, -1], volumes.sum(1)]
    np.testing.assert_array_equal(days.values.T, expected)


def test_finer_bars_than_the_files_are_refused(path, tmp_path, clock):
    with opened(settings_for(tmp_path, series(path, "5m")), clock) as service:
        look(service)
        assert "holds 1h bars" in service.collector.health(Feed("file", "X", Timeframe.M5)).error


def test_each_timeframe_of_a_symbol_may_have_its_own_file(path, tmp_path, clock):
    days = simulated_bars(10, Timeframe.D1, seed=1)
    daily = series(as_csv(days, tmp_path / "days.csv"), "1d")
    with opened(settings_for(tmp_path, series(path), daily), clock) as service:
        look(service)
        assert len(service.store.bars(FEED)) == 320
        found = service.store.bars(FEED._replace(timeframe=Timeframe.D1))
    np.testing.assert_array_equal(found.values, days.values)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_text(""), "x.csv"),
        (lambda path: append(path, "2020-01-14T08:00:00Z,1,2,x,1,5\n"), "x.csv, line 322"),
    ],
)
def test_a_missing_or_damaged_file_is_named_and_the_series_recovers(
    path, tmp_path, clock, damage, words
):
    with opened(settings_for(tmp_path, series(path)), clock) as service:
        look(service)
        damage(path)
        look(service)
        state, detail = state_of(service)
        assert state == "failing"
        assert words in detail
        assert service.store.latest(FEED)[0].bar_time == BARS.time[319]
        as_csv(BARS[:322], path)
        look(service, closed(322))
        assert state_of(service) == ("ok", None)
        assert service.store.latest(FEED)[0].bar_time == BARS.time[321]


def test_an_unchanged_file_is_read_once_even_if_it_is_damaged(tmp_path, clock, monkeypatch):
    minutes = simulated_bars(5 * DAY // MINUTE, Timeframe.M1)
    path, clock.now = as_csv(minutes, tmp_path / "x.csv"), int(minutes.time[-1]) + MINUTE
    reads, read_bars = [], file.read_bars
    monkeypatch.setattr(file, "read_bars", lambda *a, **k: reads.append(a) or read_bars(*a, **k))
    with opened(settings_for(tmp_path, series(path, "1h", "1d")), clock) as service:
        for _ in range(3):
            look(service)
        append(path, "2020-01-06T00:00:00Z,1,2,-1,1,5\n")
        for _ in range(3):
            look(service)
    assert len(reads) == 2


@pytest.mark.parametrize("naive", ["series", "input"])
def test_stamps_without_an_offset_are_not_joined_on_a_guessed_zone(path, tmp_path, clock, naive):
    other = as_csv(BARS[:320], tmp_path / "y.csv")
    as_csv(BARS[:320], path if naive == "series" else other, offset="")
    feed = FEED if naive == "series" else FEED._replace(symbol="Y")

    def settings(**zone):
        extra = {"symbol": "Y", "source": "file", "path": other} | zone
        return settings_for(tmp_path, series(path, inputs=[extra], **zone))

    with opened(settings(), clock) as service:
        look(service)
        assert "set timezone" in service.collector.health(feed).error
        assert not len(service.store.bars(feed))
        service.reload(lambda: settings(timezone="Europe/Moscow"))
        look(service)
        assert service.collector.health(feed).error is None
        assert service.store.bars(feed).time[0] == BARS.time[0] - 3 * HOUR
