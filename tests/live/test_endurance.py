"""Short versions of the long runs in `benchmarks.endurance`."""

import pytest

from tests.support.clock import at
from tests.support.forking import forking
from tests.support.killing import kill_at_work, kill_migrating
from tests.support.unreliable import unreliable_run


@pytest.fixture(scope="module")
def killed():
    with forking() as killed:
        yield killed


def test_nothing_acknowledged_is_lost_doubled_or_changed_by_kills(killed, tmp_path):
    counts = kill_at_work(killed, tmp_path, ["push", "PUT", "DELETE", "rebuild", "rebuild"], 0)
    assert all(counts[name] for name in ("bars", "replies", "streamed", "changes", "push")), counts


def test_a_killed_migration_leaves_a_whole_store_and_a_sound_copy(killed, tmp_path):
    assert kill_migrating(killed, tmp_path, ["backup copy", "new tables"] * 2, 0)["migration"]


def test_each_bar_gets_its_rows_once_through_failures_and_corrections(tmp_path):
    with unreliable_run(tmp_path, {"1d": 2, "4h": 1, "1h": 1}, at("2025-01-01T00:00Z"), 7) as run:
        run.run_to(7, correct_every=2)
        origins = run.check()
        assert run.service.collector.stats()["unreliable"].errors.keys() == {"failed", "throttled"}
    assert origins.total() == 3 * 7 * (2 + 6 + 24)
    assert origins["live"] > origins["replay"] > 0
