import pytest

from tests.support.running import pushed, serving, settings_for

SYMBOLS = ("X", "^GSPC", "BZ=F", "BTC/USDT", "=1+1,\"<b>';--")


@pytest.fixture
def served(tmp_path, clock):
    series = [*map(pushed, SYMBOLS), pushed("D", "1d", timezone="Asia/Tokyo")]
    with serving(settings_for(tmp_path, *series), clock) as running:
        yield running
