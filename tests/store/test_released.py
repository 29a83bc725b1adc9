"""Stores as released versions wrote them, from simulated bars. Never rewrite one: add the next.

Beside each is a summary of what that version read from it, and scores.json spells out its record.
"""

import gzip
import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict, astuple
from pathlib import Path

import numpy as np
import pytest
from alembic.script import ScriptDirectory

from nextbar.bars import Bars, Feed
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.store.opening import MIGRATIONS, open_store
from nextbar.store.records import Checkpoint, Checksummed, WriteBatch
from nextbar.timeframes import Timeframe
from nextbar_models import Record
from tests.support.running import hand_in, opened, pushed, settings_for

RELEASED = sorted(Path(__file__).with_name("released").glob("*.db.gz"))
SERIES = (
    pushed("BTC/USDT", inputs=["push:ETH"]),
    pushed("ETH"),
    pushed("SPY", "1d", calendar="24/7"),
)
FEEDS = [Feed("push", item["symbol"], Timeframe(item["timeframes"][0])) for item in SERIES]
SCORES = json.loads(RELEASED[0].with_name("scores.json").read_text())


def all_rows(store, feed):
    return {row for horizon in (1, 5, 20) for row in store.forecasts(feed, horizon=horizon)}


def digest(values):
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def summary(store, feed, fields):
    """`fields` names what the version knew of each kind of row, since later ones may add more."""

    def known(kind, rows):
        return [[getattr(row, name) for name in fields[kind]] for row in rows]

    horizons = fields.get("horizons", [1])
    rows = [row for n in horizons for row in store.forecasts(feed, horizon=n)]
    bars, forecasts = store.bars(feed), known("forecast", rows)
    return {
        "market": list(asdict(store.market(feed)).values())[:2],
        "bars": [len(bars), digest([bars.time.tolist(), bars.values.tolist()])],
        "forecasts": [len(forecasts), digest(forecasts)],
        "promotions": digest(known("promotion", store.promotions(feed))),
        "events": digest([event.number for event in store.events([feed], 0, 9_999)]),
    }


def kept_scores(store, feed, *, live):
    """All but the ratios, since a later version may have another naive forecast."""
    record = Record.from_bytes(store.checkpoint(feed).record.open())
    book = asdict(record.scores(live=live, recent=False))
    return {name: value for name, value in book.items() if "ratio" not in name}


def assert_overall_scores(store, feed, released):
    def flat(books):
        cells = [cell for book in books for cell in book or [None]]
        return [x for cell in cells for x in (cell.values() if isinstance(cell, dict) else [cell])]

    record = Record.from_bytes(store.checkpoint(feed).record.open())
    found = [record.scores(live=live, recent=False) for live in (0, 1)]
    expected = released["next_bar"][::2]
    for horizon, books in released["horizons"].items():
        found += [record.horizon_scores(int(horizon), live=live, recent=False) for live in (0, 1)]
        expected += books
    found = [scores and astuple(scores) for scores in found]
    assert flat(found) == pytest.approx(flat(expected))


@pytest.mark.parametrize("store", RELEASED, ids=lambda path: path.name)
def test_a_released_store_opens_whole_and_carries_on(store, tmp_path, clock, caplog):
    (tmp_path / "nextbar.db").write_bytes(gzip.decompress(store.read_bytes()))
    expected = json.loads(store.with_name(store.name.replace(".db.gz", ".json")).read_text())
    released = {feed: SCORES[f"{store.name.split('.')[0]} {feed.symbol}"] for feed in FEEDS}
    with open_store(tmp_path) as store:
        for feed in FEEDS:
            assert digest(released[feed]["next_bar"]) == expected[feed.symbol].pop("record")
            assert summary(store, feed, expected["fields"]) == expected[feed.symbol]
            assert_overall_scores(store, feed, released[feed])
        added = expected.get("added", {})
        assert store.watchlist.read() == {(name, "1h"): keys for name, (keys, _) in added.items()}
        for name, (_, funding) in added.items():
            bars = store.bars(Feed("push", name, Timeframe.H1))
            assert digest(bars.features["funding"].tolist()) == funding
        before = {
            feed: (all_rows(store, feed), kept_scores(store, feed, live=True)) for feed in FEEDS
        }
    with opened(settings_for(tmp_path, *SERIES), clock) as service:
        service.jobs.wait()
        for feed in FEEDS:
            issued, scores = before[feed]
            assert issued <= all_rows(service.store, feed)
            assert kept_scores(service.store, feed, live=True) == pytest.approx(scores)
            last = service.store.bars(feed, last=1)
            following = Bars(last.time + feed.timeframe.seconds, last.values)
            hand_in(service, following, feed.symbol, feed.timeframe)
            row = service.store.latest(feed)[0]
            assert (row.bar_time, row.origin) == (following.time[0], "live")
            assert row.model
            assert np.isfinite([row.q90, row.low_q05]).all()
            times = [
                [row.bar_time for row in service.store.forecasts(feed, horizon=n)] for n in (1, 20)
            ]
            assert times[0] == times[1]
    assert not [entry for entry in caplog.records if entry.levelname == "ERROR"]


@pytest.mark.parametrize("pruned", [0, 10])
@pytest.mark.parametrize("store", RELEASED[:3], ids=lambda path: path.name)
def test_bars_50_to_299_get_replay_rows_unless_rows_were_pruned(store, pruned, tmp_path, clock):
    (tmp_path / "nextbar.db").write_bytes(gzip.decompress(store.read_bytes()))
    feed = FEEDS[1]
    with open_store(tmp_path) as store:
        times = store.bars(feed).time.tolist()
        assert store.prune(feed, times[299 + pruned], len(times)) >= pruned
        issued = store.forecasts(feed)
        live, replay = (kept_scores(store, feed, live=live) for live in (True, False))
    with opened(settings_for(tmp_path, *SERIES, seed=1), clock) as service:  # forces a rebuild
        service.jobs.wait()
        rows, found = service.store.forecasts(feed), kept_scores(service.store, feed, live=False)
        assert kept_scores(service.store, feed, live=True) == pytest.approx(live)
    added = [] if pruned else times[49:299]
    assert [(row.bar_time, row.origin) for row in rows[: len(added)]] == [
        (t, "replay") for t in added
    ]
    assert rows[len(added) :] == issued
    assert found["bars"] == replay["bars"] + len(added)
    assert (found == pytest.approx(replay)) == bool(pruned)


@pytest.mark.parametrize("store", RELEASED, ids=lambda path: path.name)
def test_the_scores_of_pruned_rows_outlive_the_upgrade_and_its_rebuild(store, tmp_path, clock):
    (tmp_path / "nextbar.db").write_bytes(gzip.decompress(store.read_bytes()))
    with closing(sqlite3.connect(tmp_path / "nextbar.db")) as database, database:
        newest = "SELECT max(bar_time) FROM forecasts WHERE feed_id = f.feed_id"
        database.execute(f"DELETE FROM forecasts AS f WHERE bar_time < ({newest}) - 30 * 3600")
    for seed in (0, 1):
        with opened(settings_for(tmp_path, *SERIES, seed=seed), clock) as service:
            service.jobs.wait()
            for feed in FEEDS:
                released = SCORES[f"{store.name.split('.')[0]} {feed.symbol}"]
                assert service.registry.series[feed].state.usable
                assert len(service.store.forecasts(feed)) <= 31
                assert_overall_scores(service.store, feed, released)


def test_records_are_migrated_on_either_database_and_damaged_ones_are_left(tmp_path, url):
    (tmp_path / "old.db").write_bytes(gzip.decompress(RELEASED[2].read_bytes()))
    with closing(sqlite3.connect(tmp_path / "old.db")) as old:
        sql = "SELECT record FROM states JOIN feeds ON id = feed_id WHERE symbol = 'ETH'"
        (whole,) = old.execute(sql).fetchone()
    cut = [Checksummed.of(whole[4:end]) for end in (4, 100, 3_500, -1_000)]
    damaged = [b"", whole[:-1] + bytes([whole[-1] ^ 1]), Checksummed.of(b"\7" * 9_000), *cut]
    earlier = shutil.copytree(MIGRATIONS, tmp_path / "migrations")
    for script in ScriptDirectory(earlier).walk_revisions("6"):
        Path(script.path).unlink()
    feeds = [Feed("push", str(n), Timeframe.H1) for n in range(len(damaged) + 1)]
    with open_store(tmp_path, url, earlier) as store:
        store.claim(feeds)
        for feed, record in zip(feeds, [*damaged, whole], strict=True):
            saved = Checkpoint("{}", Checksummed(), Checksummed(record), None)
            store.commit([WriteBatch(BarUpdate(feed, Market(), Bars.empty()), saved)])
    with open_store(tmp_path, url) as store:
        store.claim(feeds)
        assert [store.checkpoint(feed).record for feed in feeds[:-1]] == damaged
        assert_overall_scores(store, feeds[-1], SCORES["format-5 ETH"])


def test_a_migration_clears_away_the_copy_that_a_killed_one_left(tmp_path):
    (tmp_path / "nextbar.db").write_bytes(gzip.decompress(min(RELEASED).read_bytes()))
    for name in ("nextbar.format-1.db.0a.partial", "nextbar.format-1.db.0a.partial-journal"):
        (tmp_path / f".{name}").touch()
    (running_backup := tmp_path / ".copy.db.0b.partial").touch()
    with open_store(tmp_path):
        assert list(tmp_path.glob(".*")) == [running_backup]
