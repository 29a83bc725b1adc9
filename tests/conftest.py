import os

import pytest
from hypothesis import settings

from tests.support.clock import ManualClock
from tests.support.postgres import postgres_server
from tests.support.shared import require_data

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("needs_data"):
        require_data()


@pytest.fixture(autouse=True)
def no_settings_from_the_shell(monkeypatch):
    for name in os.environ:
        if name.startswith("NEXTBAR_"):
            monkeypatch.delenv(name)


@pytest.fixture
def clock():
    return ManualClock(0)


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request):
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_database()
    return None
