"""Stores as released versions wrote them, from simulated bars. Never rewrite one: add the next.

Beside each is a summary of what that version read from it.
"""

import gzip
import hashlib
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from nextbar.bars import Bars, Feed
from nextbar.store.opening import open_store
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


def all_rows(store, feed):
    return {row for horizon in (1, 5, 20) for row in store.forecasts(feed, horizon=horizon)}


def digest(values):
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def summary(store, feed, fields):
    """`fields` names what the version knew of each kind of row, since later ones may add more."""

    def known(kind, rows):
        return [[getattr(row, name) for name in fields[kind]] for row in rows]

    record = Record(store.checkpoint(feed).record.open())
    horizons = fields.get("horizons", [1])
    rows = [row for n in horizons for row in store.forecasts(feed, horizon=n)]
    bars, forecasts = store.bars(feed), known("forecast", rows)
    books = [record.scores(live=live, recent=recent) for live in (0, 1) for recent in (0, 1)]
    return {
        "market": list(asdict(store.market(feed)).values())[:2],
        "bars": [len(bars), digest([bars.time.tolist(), bars.values.tolist()])],
        "forecasts": [len(forecasts), digest(forecasts)],
        "promotions": digest(known("promotion", store.promotions(feed))),
        "events": digest([event.number for event in store.events([feed], 0, 9_999)]),
        "record": digest(known("scores", books)),
    }


def kept_scores(store, feed, *, live):
    """All but the ratios, since a later version may have another naive forecast."""
    book = asdict(Record(store.checkpoint(feed).record.open()).scores(live=live, recent=False))
    return {name: value for name, value in book.items() if "ratio" not in name}


@pytest.mark.parametrize("store", RELEASED, ids=lambda path: path.name)
def test_a_released_store_opens_whole_and_carries_on(store, tmp_path, clock, caplog):
    (tmp_path / "nextbar.db").write_bytes(gzip.decompress(store.read_bytes()))
    expected = json.loads(store.with_name(store.name.replace(".db.gz", ".json")).read_text())
    with open_store(tmp_path) as store:
        for feed in FEEDS:
            assert summary(store, feed, expected["fields"]) == expected[feed.symbol]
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
@pytest.mark.parametrize("store", RELEASED, ids=lambda path: path.name)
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


def test_a_migration_clears_away_the_copy_that_a_killed_one_left(tmp_path):
    (tmp_path / "nextbar.db").write_bytes(gzip.decompress(min(RELEASED).read_bytes()))
    for name in ("nextbar.format-1.db.0a.partial", "nextbar.format-1.db.0a.partial-journal"):
        (tmp_path / f".{name}").touch()
    (running_backup := tmp_path / ".copy.db.0b.partial").touch()
    with open_store(tmp_path):
        assert list(tmp_path.glob(".*")) == [running_backup]
