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


def kept_scores(store, feed):
    """All but the ratios, since a later version may have another naive forecast."""
    record = Record(store.checkpoint(feed).record.open())
    books = [asdict(record.scores(live=live, recent=False)) for live in (False, True)]
    return [value for book in books for name, value in book.items() if "ratio" not in name]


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
        before = {feed: (store.forecasts(feed), kept_scores(store, feed)) for feed in FEEDS}
    with opened(settings_for(tmp_path, *SERIES), clock) as service:
        service.jobs.wait()
        for feed in FEEDS:
            rows, scores = before[feed]
            assert service.store.forecasts(feed) == rows
            assert kept_scores(service.store, feed) == pytest.approx(scores)
            last = service.store.bars(feed, last=1)
            following = Bars(last.time + feed.timeframe.seconds, last.values)
            hand_in(service, following, feed.symbol, feed.timeframe)
            row = service.store.latest(feed)[0]
            assert (row.bar_time, row.origin) == (following.time[0], "live")
            assert row.model
            assert np.isfinite([row.q90, row.low_q05]).all()
            assert len(service.store.forecasts(feed, horizon=20)) == len(rows) + 1
    assert not [entry for entry in caplog.records if entry.levelname == "ERROR"]


def test_a_migration_clears_away_the_copy_that_a_killed_one_left(tmp_path):
    (tmp_path / "nextbar.db").write_bytes(gzip.decompress(min(RELEASED).read_bytes()))
    for name in ("nextbar.format-1.db.0a.partial", "nextbar.format-1.db.0a.partial-journal"):
        (tmp_path / f".{name}").touch()
    (running_backup := tmp_path / ".copy.db.0b.partial").touch()
    with open_store(tmp_path):
        assert list(tmp_path.glob(".*")) == [running_backup]
