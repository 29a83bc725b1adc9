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

from nextbar.bars import Bars
from tests.support.running import hand_in, opened, pushed, settings_for

RELEASED = sorted(Path(__file__).with_name("released").glob("*.db.gz"))
SERIES = (
    pushed("BTC/USDT", inputs=["push:ETH"]),
    pushed("ETH"),
    pushed("SPY", "1d", calendar="24/7"),
)


def digest(values):
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def summary(service, feed, fields):
    """`fields` names what the version knew of each kind of row, since later ones may add more."""

    def known(kind, rows):
        return [[getattr(row, name) for name in fields[kind]] for row in rows]

    store, record = service.store, service.pipeline.series[feed].state.record
    bars, forecasts = store.bars(feed), known("forecast", store.forecasts(feed))
    books = [record.scores(live=live, recent=recent) for live in (0, 1) for recent in (0, 1)]
    return {
        "market": list(asdict(store.market(feed)).values())[:2],
        "bars": [len(bars), digest([bars.time.tolist(), bars.values.tolist()])],
        "forecasts": [len(forecasts), digest(forecasts)],
        "promotions": digest(known("promotion", store.promotions(feed))),
        "events": digest([event.number for event in store.events([feed], 0, 9_999)]),
        "record": digest(known("scores", books)),
    }


@pytest.mark.parametrize("store", RELEASED, ids=lambda path: path.name)
def test_a_released_store_opens_whole_and_carries_on(store, tmp_path, clock, caplog):
    (tmp_path / "nextbar.db").write_bytes(gzip.decompress(store.read_bytes()))
    expected = json.loads(store.with_name(store.name.replace(".db.gz", ".json")).read_text())
    with opened(settings_for(tmp_path, *SERIES), clock) as service:
        for feed in service.feeds.values():
            assert summary(service, feed, expected["fields"]) == expected[feed.symbol]
            last = service.store.bars(feed, last=1)
            following = Bars(last.time + feed.timeframe.seconds, last.values)
            hand_in(service, following, feed.symbol, feed.timeframe)
            row = service.store.latest(feed)
            assert (row.bar_time, row.origin) == (following.time[0], "live")
            assert row.model
            assert np.isfinite(row.q90)
    assert "damaged" not in caplog.text
