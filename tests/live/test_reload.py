from nextbar.bars import Feed
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import HOUR, Timeframe
from tests.support.market import as_csv
from tests.support.running import opened, pushed, settings_for

BARS = simulated_bars(430)
FEED = Feed("file", "F", Timeframe.H1)


def read(service, path, count, **options):
    as_csv(BARS[:count], path, **options)
    service.clock.now = max(service.clock.now + 5, int(BARS.time[count - 1]) + HOUR + 5)
    service.collector.poll()
    service.collector.wait()
    service.jobs.wait()


def test_a_feed_that_moves_between_input_and_series_misses_no_bar(tmp_path, clock):
    file = {"symbol": "F", "source": "file", "path": tmp_path / "f.csv"}
    as_input = settings_for(tmp_path, pushed(inputs=[file]))
    as_series = settings_for(tmp_path, file | {"timeframes": ["1h"]})
    with opened(as_input, clock) as service:
        read(service, file["path"], 400)
        service.follow(as_series)
        service.jobs.wait()
        assert service.cache.get(FEED).forecast.bar_time == BARS.time[399]
        service.follow(as_input)
        read(service, file["path"], 420)
        service.follow(as_series)
        read(service, file["path"], 421)
        assert [row.bar_time for row in service.store.forecasts(FEED)] == BARS.time[49:421].tolist()


def test_a_changed_zone_never_mixes_two_time_axes(tmp_path, clock):
    file = {"symbol": "F", "source": "file", "path": tmp_path / "f.csv", "timeframes": ["1h"]}
    with opened(settings_for(tmp_path, file), clock) as service:
        read(service, file["path"], 400, offset="")
        service.follow(settings_for(tmp_path, file | {"timezone": "Europe/Moscow"}))
        read(service, file["path"], 402, offset="")
        stored = service.store.bars(FEED)
        assert stored.time.tolist() == (BARS.time[:402] - 3 * HOUR).tolist()
        assert stored.values.tolist() == BARS.values[:402].tolist()
        assert service.registry.series[FEED].state.cursor.bars == 402
