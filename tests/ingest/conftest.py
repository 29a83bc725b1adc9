import pytest

from nextbar.sources.yahoo import YahooSource
from tests.support.clock import ManualClock, at
from tests.support.collecting import Rig
from tests.support.yahoo import StandInYahoo


@pytest.fixture
def clock():
    return ManualClock(at("2025-03-04T15:01Z"))  # a Tuesday morning in New York


@pytest.fixture
def yahoo(clock):
    with StandInYahoo(clock, listed=at("2024-09-01T00:00Z")) as stand_in:
        yield stand_in


@pytest.fixture
def rig(yahoo, clock):
    rig = Rig({"yahoo": YahooSource()}, clock)
    yield rig
    rig.collector.close()
