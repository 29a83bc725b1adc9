import os

import pytest
from hypothesis import settings

from tests.support.clock import ManualClock

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_settings_from_the_shell(monkeypatch):
    for name in os.environ:
        if name.startswith("NEXTBAR_"):
            monkeypatch.delenv(name)


@pytest.fixture
def clock():
    return ManualClock(0)
