import shutil
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nextbar.bars import Bars, Feed, PriceAdjustment
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.schema import cells_of
from nextbar.sources.simulated import simulated_bars
from nextbar.store.database import StoreError, run
from nextbar.store.opening import MIGRATIONS, back_up, open_store
from nextbar.store.postgres import Postgres
from nextbar.store.records import Checkpoint, WriteBatch
from nextbar.store.sqlite import SQLite
from nextbar.store.tables import metadata
from nextbar.timeframes import DAY, HOUR, Timeframe
from tests.support.running import hand_in, opened, pushed, settings_for

FEED = Feed("push", "X", Timeframe.H1)
BARS = simulated_bars(400)


def listed(bars):
    return bars.time.tolist(), bars.values.tobytes()


def contents(store, feed=FEED):
    store.claim([feed])
    parts = store.forecasts(feed), store.promotions(feed), store.checkpoint(feed)
    return listed(store.bars(feed)), store.market(feed), *parts, store.events([feed], 0, 999)


@pytest.fixture
def filled(tmp_path, url, clock):
    with opened(settings_for(tmp_path, database_url=url), clock) as service:
        hand_in(service, BARS[:390])
        hand_in(service, BARS[390:])
        return contents(service.store)


def test_everything_is_there_after_reopening(tmp_path, url, filled):
    with open_store(tmp_path, url) as store:
        assert contents(store) == filled
        assert store.latest(FEED)[0] == filled[2][-1]
        assert store.latest(FEED)[0].return_feasible is False
    assert (filled[0], len(filled[2]), len(filled[-1])) == (listed(BARS), 351, 33)


def test_the_migrations_build_the_tables_that_the_code_describes(tmp_path, url, filled):
    database = Postgres(url, "") if url else SQLite(tmp_path / "nextbar.db")
    with closing(database), database.transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_bars_read_back_as_written_in_any_order(tmp_path, url, data):
    feed, expected = FEED._replace(symbol=str(data.draw(st.uuids()))), Bars.empty()
    times = st.integers(-300, 300).map(lambda hours: hours * HOUR)
    with open_store(tmp_path, url) as store:
        expected = store.bars(feed)
        for seed, chosen in enumerate(data.draw(st.lists(st.sets(times, min_size=1), max_size=4))):
            bars = Bars(np.array(sorted(chosen)), simulated_bars(len(chosen), seed=seed).values)
            store.commit([WriteBatch(BarUpdate(feed, Market(), bars))])
            expected = expected.merged(bars)
        start, end = data.draw(st.none() | times), data.draw(st.none() | times)
        last = data.draw(st.none() | st.integers(1, 20))
        found = store.bars(feed, start=start, end=end, last=last)
    assert listed(found) == listed(expected.between(start, end, last))


def test_a_price_adjustment_changes_older_prices_and_no_forecast(tmp_path, url, filled):
    with open_store(tmp_path, url) as store:
        store.claim([FEED])
        store.commit(
            [
                WriteBatch(
                    BarUpdate(
                        FEED, Market(), Bars.empty(), PriceAdjustment(int(BARS.time[99]), 0.5)
                    )
                )
            ]
        )
        assert (store.bars(FEED).close / BARS.close).tolist() == [0.5] * 99 + [1] * 301
        assert store.forecasts(FEED) == filled[2]


def test_an_issued_forecast_cannot_be_replaced_and_a_commit_is_all_or_nothing(
    tmp_path, url, filled
):
    other = FEED._replace(symbol="Y")
    again = WriteBatch(
        BarUpdate(FEED, Market(), BARS[:0]), None, [replace(filled[2][-1], signal=1)]
    )
    with open_store(tmp_path, url) as store:
        store.claim([FEED, other])
        with pytest.raises(StoreError):
            store.commit([WriteBatch(BarUpdate(other, Market(), BARS)), again])
        assert (len(store.bars(other)), store.market(other)) == (0, None)
        assert contents(store) == filled


def test_nothing_is_deleted_unless_retention_is_set(tmp_path, url, clock, filled):
    clock.now = int(BARS.time[-1]) + 2 * DAY
    with opened(settings_for(tmp_path, database_url=url), clock) as service:
        service.upkeep()
        assert contents(service.store) == filled
    with opened(settings_for(tmp_path, database_url=url, retention_days=3), clock) as service:
        service.upkeep()
        assert service.store.forecasts(FEED) == filled[2][-40:]
        assert listed(service.store.bars(FEED)) == listed(BARS)  # training still needs them


def test_retention_prunes_promotions_and_removed_series(tmp_path, url, clock):
    other = FEED._replace(symbol="OTHERS")

    def after(days, *series):
        clock.now = int(BARS.time[-1]) + days * DAY
        settings = settings_for(tmp_path, *series, database_url=url, retention_days=3)
        with opened(settings, clock) as service:
            service.upkeep()
            store = service.store
            assert not url or len(store.forecasts(other)) == 351
            return len(store.bars(FEED)), len(store.forecasts(FEED)), len(store.promotions(FEED))

    with opened(settings_for(tmp_path / "other", pushed("OTHERS"), database_url=url), clock) as it:
        hand_in(it, BARS, "OTHERS")
    with opened(settings_for(tmp_path, database_url=url), clock) as service:
        hand_in(service, BARS[:300])
        hand_in(service, BARS[300:])
        assert len(service.store.promotions(FEED)) == 5
    assert after(2, pushed("Y")) == (400, 40, 2)
    assert after(9, pushed("X")) == (400, 1, 1)
    assert after(9, pushed("Y")) == (0, 0, 0)
    with opened(settings_for(tmp_path, database_url=url), clock) as service:
        hand_in(service, BARS)
        assert len(service.store.forecasts(FEED)) == 351


@pytest.mark.parametrize("share", [0, 0.2, 0.5, 0.8])
def test_zeroed_pages_are_found_at_the_start_and_the_file_is_left_alone(tmp_path, clock, share):
    with opened(settings_for(tmp_path), clock) as service:
        hand_in(service, simulated_bars(1_500))
    content = bytearray((file := tmp_path / "nextbar.db").read_bytes())
    first = int(share * len(content)) // 4096 * 4096
    content[first : first + 40_960] = bytes(40_960)
    file.write_bytes(content)
    with pytest.raises(StoreError, match=r"is damaged .* put a backup"), open_store(tmp_path):
        pass
    assert file.read_bytes() == content


def test_a_running_store_can_be_backed_up_and_the_copy_served(tmp_path, url, clock, filled):
    (copy := tmp_path / "copy").mkdir()
    with opened(settings_for(tmp_path, database_url=url), clock):
        back_up(tmp_path, url, copy / "nextbar.db")
        with pytest.raises(StoreError, match="exists already"):
            back_up(tmp_path, url, copy / "nextbar.db")
    with opened(settings_for(copy, pushed("X"), pushed("NEW")), clock) as service:
        assert contents(service.store) == filled
        hand_in(service, BARS, "NEW")
        assert service.store.latest(FEED._replace(symbol="NEW"))[0].bar_time == BARS.time[-1]


def test_a_store_is_copied_before_a_migration_and_then_refused_by_older_code(tmp_path, url, filled):
    head = ScriptDirectory(MIGRATIONS).get_current_head()
    newer = shutil.copytree(MIGRATIONS, tmp_path / "migrations")
    (newer / "versions" / "next.py").write_text(
        f"from alembic import op\nrevision, down_revision = 'next', '{head}'\n"
        "def upgrade(): op.execute('DELETE FROM promotions')\n"
    )
    with open_store(tmp_path, url, newer) as store:
        store.claim([FEED])
        assert store.promotions(FEED) == []
    with pytest.raises(StoreError, match="newer nextbar"), open_store(tmp_path, url):
        pass
    (restored := tmp_path / "restored").mkdir()
    (tmp_path / f"nextbar.format-{head}.db").rename(restored / "nextbar.db")
    with open_store(restored) as store:
        assert contents(store) == filled


def test_format_1_rows_become_those_of_horizon_1(tmp_path, url):
    first = shutil.copytree(MIGRATIONS, tmp_path / "migrations")
    for script in first.glob("versions/*.py"):
        if script.name != "first_tables.py":
            script.unlink()
    with open_store(tmp_path, url, first):
        pass
    cells = (0, 3600, 7200, 3601, 9.0, *[0.5] * 11, 1, "edge", True, False, None, "live")
    database = Postgres(url, "") if url else SQLite(tmp_path / "nextbar.db")
    with closing(database), database.transaction(write=True) as connection:
        run(connection, "INSERT INTO feeds VALUES (1, '', 'push', 'X', '1h', 'UTC', NULL)")
        run(connection, f"INSERT INTO forecasts SELECT id{', ?' * 23} FROM feeds", *cells, 7)
    with open_store(tmp_path, url) as store:
        store.claim([FEED])
        (event,) = store.events([FEED], 0)
    assert (event.number, cells_of(event.forecast)) == (7, (*cells, 1, 7200, *[None] * 11))


def test_a_second_process_on_one_data_folder_is_refused(tmp_path, url):
    with (
        open_store(tmp_path, url),
        pytest.raises(StoreError, match="another nextbar"),
        open_store(tmp_path, url),
    ):
        pass


def test_features_stay_with_their_bars_through_changes_a_handover_and_a_backup(tmp_path, url):
    count = np.arange(len(BARS), dtype=float)
    features = {'a\n"': count, "late": np.where(count > 250, -count, np.nan)}
    bars, moved = replace(BARS, features=features), FEED._replace(source="file")
    span = int(bars.time[100]), int(bars.time[110])
    adjustment = PriceAdjustment(span[0], 0.5)
    with open_store(tmp_path, url) as store:
        store.claim([FEED])
        checkpoint = Checkpoint.of("{}", b"", b"", None)
        store.commit([WriteBatch(BarUpdate(FEED, Market(), bars[:300]), checkpoint)])
        store.commit([WriteBatch(BarUpdate(FEED, Market(), bars[300:], adjustment, span))])
        store.claim([moved])
    (tmp_path / "copy").mkdir()
    back_up(tmp_path, url, tmp_path / "copy" / "nextbar.db")
    with open_store(tmp_path / "copy") as copy:
        np.testing.assert_equal(copy.bars(moved).features, bars.without(*span).features)
        np.testing.assert_equal(copy.bars(moved, last=100).features, bars[-100:].features)
