from nextbar.timeframes import HOUR
from tests.support.clock import at
from tests.support.long_run import MARKETS, checked_rows, long_run, run_until


def test_five_markets_get_one_right_forecast_a_bar_across_a_clock_change(tmp_path):
    start, end = at("2025-03-07T12:00Z"), at("2025-03-10T22:00Z")
    with long_run(tmp_path, MARKETS, ["1h", "1d"], start, failing=0.1) as (service, yahoo):
        run_until(service, end + HOUR)
        counts = [
            len(checked_rows(service, yahoo, feed, start, end)) for feed in service.feeds.values()
        ]
        assert service.collector.stats()["yahoo"].errors
    assert counts == [14, 2, 14, 2, 7, 1, 33, 1, 82, 3]
