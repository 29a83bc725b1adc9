"""Kills a real service at work, and checks after each kill what it had promised."""

import gzip
import json
import random
import shutil
import sqlite3
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx

from nextbar.bars import Bars, Feed
from nextbar.clock import iso
from nextbar.formats import as_dict
from nextbar.settings import load
from nextbar.sources.simulated import simulated_bars
from nextbar.store.opening import open_store
from nextbar.timeframes import DAY, Timeframe
from nextbar_models import FIRST_FORECAST, FIRST_TRAINING
from tests.support.market import as_json
from tests.support.running import BEARER, all_rows, opened

BARS = simulated_bars(20_000, Timeframe.M1)
HORIZONS = (1, 5, 20)
FORMAT_1 = Path(__file__).parents[1] / "store/released/format-1.db.gz"
ENTRY = '[[series]]\nsymbol = "{}"\nsource = "push"\ntimeframes = ["1m"]\n'


class Pusher:
    """Pushes one series, up to `most` bars at a time, and corrects a bar in some of the pushes."""

    def __init__(self, symbol, chance, tally, most=1, correcting=0.0):
        self.feed, self.chance, self.tally = Feed("push", symbol, Timeframe.M1), chance, tally
        self.most, self.correcting = most, correcting
        self.acknowledged = self.sent = Bars.empty()
        self.published, self.stored = [], {}

    def act(self, http):
        known, chance = self.acknowledged, self.chance
        batch = BARS[len(known) : max(FIRST_TRAINING, len(known) + chance.randint(1, self.most))]
        if corrects := bool(len(known)) and chance.random() < self.correcting:
            old = known[(at := chance.randrange(len(known))) : at + 1]
            batch = Bars(old.time, old.values * [1, 1.01, 0.99, 1, 1]).merged(batch)
        self.sent = known.merged(batch)
        path, query = f"/v1/bars/{self.feed.symbol}/1m", {"horizon": chance.choice(self.horizons)}
        row = http.post(path, params=query, json=as_json(batch)).raise_for_status().json()
        self.acknowledged = self.sent
        self.published += [row] if row else []
        self.tally.update(bars=len(batch), corrections=corrects, replies=bool(row))

    @property
    def horizons(self):
        return HORIZONS

    def check(self, store):
        bars = store.bars(self.feed)
        assert _bytes(bars) in (_bytes(self.acknowledged), _bytes(self.sent)), "bars differ"
        self.acknowledged = self.sent = bars
        rows = [row for n in HORIZONS for row in store.forecasts(self.feed, horizon=n)]
        stored = {(row.bar_time, row.horizon): row for row in rows}
        assert len(stored) == len(rows), "a row is doubled"
        assert self.stored.items() <= stored.items(), "a stored row is lost or changed"
        times = {iso(time): time for time in bars.time.tolist()} if self.published else {}
        for row in self.published:
            found = stored[times[row["bar_time"]], row["horizon"]]
            assert as_dict(self.feed, found, "expired") == row, "a published row has changed"
        self.published, self.stored = [], stored

    def check_complete(self, service):
        times = self.acknowledged.time[FIRST_FORECAST - 1 :].tolist()
        found = [(row.bar_time, row.horizon) for row in all_rows(service, self.feed, self.horizons)]
        expected = [(time, horizon) for time in times for horizon in self.horizons]
        assert found == expected, f"{self.feed} has not one row a bar and horizon"


class Editor(Pusher):
    """Adds, changes and removes one series over HTTP, and pushes to it in between."""

    keys = asked = None

    def act(self, http):
        path, draw = f"/v1/series/{self.feed.symbol}/1m", self.chance.random()
        if self.keys and draw < 0.15:
            super().act(http)
            return
        if self.keys and draw < 0.65:
            self.asked = None
            http.delete(path).raise_for_status()
        else:
            self.asked = {
                "source": "push",
                "horizons": self.chance.choice([[1], [1, 5], [1, 20], [1, 5, 20]]),
                "timezone": self.chance.choice(["UTC", "Asia/Tokyo"]),
            }
            http.put(path, json=self.asked).raise_for_status()
        self.keys = self.asked
        self.tally.update(changes=1)

    @property
    def horizons(self):
        return self.keys["horizons"] if self.keys else []

    def check(self, store):
        super().check(store)
        keys = store.watchlist.read().get((self.feed.symbol, "1m"))
        assert keys in (self.keys, self.asked), "a watchlist change is lost, or stored in part"
        self.keys = self.asked = keys

    def wait_for_changes(self, count):
        total = self.tally["changes"] + count
        _wait_a_while(lambda: self.tally["changes"] >= total)

    def check_served(self, http):
        """After a restart, the service follows exactly what was stored."""
        path = f"/v1/forecasts/{self.feed.symbol}/1m"
        served = [n for n in HORIZONS if http.get(path, params={"horizon": n}).status_code != 404]
        assert served == self.horizons

    def check_complete(self, service):
        super().check_complete(service)
        assert service.horizons(self.feed) == tuple(self.horizons)
        if self.keys and len(self.acknowledged):
            assert service.store.market(self.feed).zone == self.keys["timezone"]


class Listener:
    """Follows one horizon's stream, and resumes it after each kill."""

    def __init__(self, horizon, feeds, tally):
        self.horizon, self.feeds, self.tally = horizon, feeds, tally
        self.checked, self.heard = 0, []

    def act(self, http):
        query = {"horizon": self.horizon, "symbol": [feed.symbol for feed in self.feeds]}
        resume = {"Last-Event-ID": str(self.checked)}
        with http.stream("GET", "/v1/stream", params=query, headers=resume) as reply:
            fields = {}
            for line in reply.raise_for_status().iter_lines():
                name, _, value = line.partition(":")
                fields[name] = value
                if not line and "data" in fields:
                    self.heard.append((int(fields["id"]), json.loads(fields.pop("data"))))

    def check(self, store):
        events = store.events(self.feeds, self.checked)
        events = [each for each in events if each.forecast.horizon == self.horizon]
        expected = [
            (n, as_dict(feed, row, "expired")) for n, feed, row in events[: len(self.heard)]
        ]
        assert self.heard == expected, "a streamed row is skipped, doubled, lost or changed"
        self.tally.update(streamed=len(self.heard))
        self.checked, self.heard = self.heard[-1][0] if self.heard else self.checked, []


def kill_at_work(killed, folder, aims, seed):
    """Kills the service of one new store once in each of `aims`, while all its users work at once.

    Returns the counts of what it had acknowledged, and of where the kills landed.
    """
    chance, tallies = random.Random(seed), [Counter() for _ in range(7)]
    pushers = [
        Pusher("SINGLY", random.Random(chance.random()), tallies[0]),
        Pusher("CORRECTED", random.Random(chance.random()), tallies[1], most=120, correcting=0.7),
    ]
    editor = Editor("ADDED", random.Random(chance.random()), tallies[2], most=5)
    feeds = [pusher.feed for pusher in pushers]
    listeners = [Listener(n, feeds, tallies[3 + at]) for at, n in enumerate(HORIZONS)]
    users, landed = [*pushers, editor, *listeners], tallies[6]
    config, data_dir = folder / "nextbar.toml", folder / "nextbar-data"
    config.write_text("".join(ENTRY.format(feed.symbol) for feed in feeds))
    for aim in aims:
        with (
            httpx.Client(headers=BEARER, timeout=60, verify=False) as http,  # no TLS to set up
            ThreadPoolExecutor(len(users)) as pool,
            killed(config) as service,
        ):
            http.base_url = service.url()
            editor.check_served(http)
            working = [pool.submit(_work_until_killed, user, http) for user in users]
            editor.wait_for_changes(chance.randint(0, 3))
            time.sleep(chance.uniform(0, 0.05))
            _wait_until_in(service, aim)
            time.sleep(chance.uniform(0, 0.001))
        for each in working:
            each.result()
        landed.update(["kills", *(service.places() or ["elsewhere"])])
        with _copy_of(data_dir) as copy, open_store(copy) as store:
            for user in users:
                user.check(store)
    # Bars whose learning was cut off get their rows at the next start.
    with opened(load(config, data_dir=data_dir), time.time) as service:
        service.jobs.wait()
        for pusher in (*pushers, editor):
            pusher.check(service.store)
            pusher.check_complete(service)
    return sum(tallies, Counter())


def kill_migrating(killed, folder, aims, seed):
    """Kills the service in each of `aims` of its migration from format 1, and counts the places.

    It starts again on what the kill left, or on a new store if the migration had ended.
    """
    chance, landed = random.Random(seed), Counter()
    config, data_dir = folder / "nextbar.toml", folder / "nextbar-data"
    config.write_text("")
    original = _enlarged_format_1(folder / "original.db")
    columns, contents = _columns(original), _contents(original, _columns(original))
    kept = columns | {"states": columns["states"].replace("record", "1")}  # which is converted
    migrated = True
    for aim in aims:
        if migrated:
            shutil.rmtree(data_dir, ignore_errors=True)
            data_dir.mkdir()
            shutil.copy(original, data_dir / "nextbar.db")
        with killed(config) as service:
            _wait_until_in(service, aim)
            time.sleep(chance.uniform(0, 0.005 if aim == "backup copy" else 0.06))
        landed.update(["kills", *(service.places() or ["elsewhere"])])
        with _copy_of(data_dir) as copy:
            database, backup = copy / "nextbar.db", copy / "nextbar.format-1.db"
            left = _columns(database)
            migrated = left != columns
            if migrated or backup.exists():
                assert (_columns(backup), _contents(backup, columns)) == (columns, contents)
            with open_store(copy):
                pass
            assert left in (columns, _columns(database)), "the store was left between formats"
            assert _contents(backup, columns) == contents
            assert _contents(database, kept) == _contents(backup, kept)
            assert not list(copy.glob("*partial*")), "a part of a backup copy is left behind"
    return landed


def _work_until_killed(user, http):
    with suppress(httpx.TransportError):
        while True:
            user.act(http)


def _wait_until_in(service, place):
    _wait_a_while(lambda: place in service.places())


def _wait_a_while(holds):
    """A miss is no failure: kills are counted by where they land."""
    deadline = time.monotonic() + 3
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.001)


@contextmanager
def _copy_of(data_dir):
    """Checks read a copy, so that the next service meets the files as the kill left them."""
    copy = shutil.copytree(data_dir, data_dir.with_name("copy"))
    yield copy
    shutil.rmtree(copy)


def _bytes(bars):
    return bars.time.tobytes() + bars.values.tobytes()


def _enlarged_format_1(path):
    """The released store with 32 times its rows, so that migrating it takes a while."""
    path.write_bytes(gzip.decompress(FORMAT_1.read_bytes()))
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        for doubling in range(5):
            database.executescript(
                "CREATE TEMP TABLE older AS SELECT * FROM forecasts;"
                f"UPDATE older SET bar_time = bar_time - {100 * DAY * 2**doubling}, event = NULL;"
                "INSERT INTO forecasts SELECT * FROM older; DROP TABLE older"
            )
    return path


def _columns(path):
    sql = (
        "SELECT t.name, group_concat(c.name) FROM sqlite_master t, pragma_table_info(t.name) c"
        " WHERE t.type = 'table' AND t.name != 'alembic_version' GROUP BY 1"
    )
    with closing(sqlite3.connect(path)) as database:
        return dict(database.execute(sql))


def _contents(path, columns):
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return [
            database.execute(f"SELECT {names} FROM {table} ORDER BY 1, 2").fetchall()
            for table, names in columns.items()
        ]
