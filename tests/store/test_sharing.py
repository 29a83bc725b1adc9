import pytest

from nextbar.bars import Feed
from nextbar.sources.simulated import simulated_bars
from nextbar.store.database import StoreError
from nextbar.store.opening import open_store
from nextbar.timeframes import Timeframe
from tests.support.running import hand_in, opened, pushed, serving, settings_for

X, Y = (Feed("push", symbol, Timeframe.H1) for symbol in "XY")
BARS = simulated_bars(320)


def test_instances_share_a_database_but_never_a_series(tmp_path, postgres, clock):
    url = postgres.new_database()

    def instance(name, *symbols):
        return settings_for(tmp_path / name, *map(pushed, symbols), database_url=url)

    with opened(instance("a", "X"), clock) as first, opened(instance("b", "Y"), clock) as second:
        hand_in(first, BARS, "X")
        hand_in(second, BARS[:310], "Y")
        with (
            pytest.raises(StoreError, match="another instance writes push:X 1h"),
            opened(instance("c", "Z", "X"), clock),
        ):
            pass
        second.reload(lambda: instance("b", "Y", "X"))
        assert "another instance" in second.manager.reload_error
        first.reload(lambda: instance("a", "Z"))
        second.reload(lambda: instance("b", "Y", "X"))
        assert [len(second.store.forecasts(feed)) for feed in (X, Y)] == [271, 261]


def test_the_service_outlives_a_restart_of_the_database(tmp_path, postgres, clock):
    url = postgres.new_database()
    with serving(settings_for(tmp_path, database_url=url), clock) as served:
        row = served.push(BARS[:310]).json()
        postgres.stop()
        try:
            assert served.push(BARS[310:311]).status_code == 503
            assert served.push(BARS[310:311]).status_code == 503
            served.service.store.probe()
            ready = served.http.get("/readyz")
            assert (ready.status_code, "secret" in ready.text) == (503, False)
            assert served.http.get("/v1/forecasts/X/1h").json()["bar_time"] == row["bar_time"]
        finally:
            postgres.start()
        assert served.push(BARS[310:]).is_success
        assert served.http.get("/readyz").is_success
        assert len(served.http.get("/v1/forecasts/X/1h/history").json()) == 271
        with open_store(tmp_path / "b", url) as other, pytest.raises(StoreError, match="another"):
            other.claim([X])
