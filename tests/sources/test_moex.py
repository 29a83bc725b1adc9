"""The MOEX source, through the real client and the real service, against a stand-in."""

from pathlib import Path

import numpy as np
import pytest

from nextbar.bars import COLUMNS, Feed
from nextbar.files import read_bars
from nextbar.ingest.fetching.subscription import fetch_history
from nextbar.markets import market_of
from nextbar.settings import load
from nextbar.sources.moex import MoexSource
from nextbar.sources.protocol import Reply, UnknownSymbol
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import DAY, HOUR, MINUTE, Timeframe
from tests.support.clock import at
from tests.support.moex import minutes_of, standing_in, summed
from tests.support.running import opened, settings_for
from tests.support.shared import DATA, needs_data

HOURLY, DAILY = (Feed("moex", "ROSN", timeframe) for timeframe in (Timeframe.H1, Timeframe.D1))


def moscow(text):
    return at(f"{text}+03:00")


def october(day_and_time):
    """The 10th is a Friday."""
    return moscow(f"2025-10-{day_and_time}")


@pytest.fixture
def iss(clock, monkeypatch):
    clock.now = october("10 14:30")
    with standing_in(clock, monkeypatch) as server:
        yield server


def following(folder, clock, symbol="ROSN", timeframes=("1h",), sources=None):
    series = {"symbol": symbol, "source": "moex", "timeframes": timeframes}
    return opened(settings_for(folder, series), clock, sources)


def run(service, until=None):
    """Lets the clock hop from one fetch to the next, and returns the states seen on the way."""
    until, states = until or service.clock.now, set()
    while True:
        states |= {service.monitor.condition(live)[0] for live in service.registry.series.values()}
        service.collector.poll()
        service.collector.wait()
        service.jobs.wait()
        if service.clock.now >= until:
            return states
        service.clock.now = min(service.collector.next_due(), until, service.clock.now + HOUR)


def state_of(service, feed=HOURLY):
    return service.monitor.condition(service.registry.series[feed])


def assert_final(bars, symbol, timeframe):
    """The bars are a run of the finished candles, none missing and none provisional."""
    rule = "W-SUN" if timeframe is Timeframe.W1 else f"{timeframe.seconds}s"
    truth = summed(minutes_of(symbol), rule)
    shift = {Timeframe.D1: 0, Timeframe.W1: 6 * DAY}.get(timeframe, 3 * HOUR)
    truth.index = truth.index.as_unit("s").astype("int64") - shift
    truth = truth.loc[bars.time[0] : bars.time[-1]]
    np.testing.assert_array_equal(bars.time, truth.index)
    np.testing.assert_allclose(bars.values, truth[list(COLUMNS)])


@pytest.mark.parametrize(
    ("timeframe", "last"),
    [
        *zip(["1m", "2m", "5m"], map(october, ["10 14:13", "10 14:12", "10 14:05"]), strict=True),
        *zip(["10m", "15m"], map(october, ["10 14:00", "10 13:45"]), strict=True),
        *zip(["30m", "1h", "4h"], map(october, ["10 13:30", "10 13:00", "10 08:00"]), strict=True),
        ("1d", at("2025-10-09T00:00Z")),
        ("1wk", at("2025-09-29T00:00Z")),
    ],
)
def test_every_timeframe_ends_on_its_last_finished_bar(iss, clock, timeframe, last):
    bars = fetch_history(MoexSource(), "ROSN", Timeframe(timeframe), clock.now).bars
    assert bars.time[-1] == last
    assert_final(bars, "ROSN", Timeframe(timeframe))
    assert len(bars) > 300 or timeframe in ("4h", "1d", "1wk")


@pytest.mark.parametrize(
    ("symbol", "calendar"),
    [("rosn", "MOEX"), ("SMALL", "MOEX-MAIN"), ("RTSI", "MOEX-INDEX"), ("IMOEX2", "MOEX-INDEX2")],
)
def test_a_symbols_kind_and_hours_are_learned_from_the_exchange(iss, clock, symbol, calendar):
    update = fetch_history(MoexSource(), symbol, Timeframe.H1, clock.now)
    bars, market = update.bars, update.market
    assert market.calendar == calendar
    assert (bars.values[:, -1] > 0).all()
    expected = market.next_bars(bars.time[:-1], Timeframe.H1)[1]
    np.testing.assert_array_equal(expected, market.close_times(bars.time[1:], Timeframe.H1))


def test_history_is_paged_and_a_warm_poll_costs_one_request(iss, clock, tmp_path):
    with following(tmp_path, clock, timeframes=["15m"]) as service:
        run(service)
        assert len(iss.requests) == 2 + 10_000 // 500
        iss.requests.clear()
        run(service, clock.now + HOUR)
        assert len(iss.requests) == 4
        bars = service.store.bars(HOURLY._replace(timeframe=Timeframe.M15))
    assert bars.time[-1] == october("10 14:45")
    assert_final(bars, "ROSN", Timeframe.M15)


def test_each_closed_bar_of_an_evening_and_a_weekend_gets_one_forecast(iss, clock, tmp_path):
    with following(tmp_path, clock, timeframes=["1h", "1d"]) as service:
        run(service)
        states = run(service, october("13 08:30"))
        hours, days = service.store.bars(HOURLY), service.store.bars(DAILY)
        rows = service.store.forecasts(HOURLY, october("10 14:00"))
    assert not states & {"behind", "failing"}
    assert_final(hours, "ROSN", Timeframe.H1)
    assert_final(days, "ROSN", Timeframe.D1)
    assert days.time[-1] == at("2025-10-12T00:00Z")
    assert [row.bar_time for row in rows] == hours.time[-32:].tolist()
    assert [row.close for row in rows] == hours.close[-32:].tolist()
    assert rows[-1].bar_time == october("13 07:00")
    on_time = [(row.bar_time, row.target_time) for row in rows if row.origin == "live"]
    assert on_time == [
        (october("10 23:00"), october("11 09:50")),
        (october("11 18:00"), october("12 09:50")),
        (october("12 18:00"), october("13 06:50")),
    ]


def test_an_unlisted_closed_weekend_raises_no_alert(iss, clock, tmp_path):
    iss.closed, clock.now = ["2025-10-11", "2025-10-12"], october("10 23:30")
    with following(tmp_path, clock, timeframes=["1h", "1d"]) as service:
        run(service)
        assert not run(service, october("13 09:30")) & {"behind", "failing"}
        assert service.store.bars(HOURLY).time[-1] == october("13 08:00")
        assert not any("gap" in note for note in service.collector.health(HOURLY).notes)


def test_an_unlisted_working_saturday_loses_no_bar(iss, clock, tmp_path):
    clock.now = october("10 23:30")
    series = {"symbol": "ROSN", "source": "moex", "timeframes": ["1h"], "calendar": "MOEX-WEEKDAYS"}
    with opened(settings_for(tmp_path, series), clock) as service:
        run(service)
        assert not run(service, october("13 08:30")) & {"behind", "failing"}
        hours = service.store.bars(HOURLY)
    assert hours.time[-1] == october("13 07:00")
    assert_final(hours, "ROSN", Timeframe.H1)


@pytest.mark.parametrize(("stop", "later"), [("11 13:30", "11 16:00"), ("13 05:00", "13 09:00")])
def test_bars_that_stop_within_a_weekend_day_or_miss_a_working_day_are_behind(
    iss, clock, tmp_path, stop, later
):
    clock.now = october(stop)
    iss.clock = lambda: october(stop)
    with following(tmp_path, clock) as service:
        run(service)
        run(service, october(later))
        assert state_of(service)[0] == "behind"


def test_a_days_bar_waits_for_the_evening_unless_it_is_an_index(iss, clock):
    def newest(symbol, time):
        clock.now = october(time)
        return fetch_history(MoexSource(), symbol, Timeframe.D1, clock.now).bars.time[-1]

    friday = at("2025-10-10T00:00Z")
    assert newest("RTSI", "10 19:04") == newest("ROSN", "11 00:04") == friday - DAY
    assert newest("RTSI", "10 19:11") == newest("ROSN", "11 00:11") == friday


def test_an_index_is_neither_polled_nor_behind_while_only_shares_trade(iss, clock, tmp_path):
    clock.now = october("10 19:30")
    with following(tmp_path, clock, "RTSI") as service:
        run(service)
        iss.requests.clear()
        assert run(service, october("13 10:30")) == {"ok"}
        assert service.store.latest(HOURLY._replace(symbol="RTSI"))[0].target_time == october(
            "13 10:00"
        )
    assert not iss.requests


def test_a_candle_is_not_taken_for_final_when_the_exchange_runs_later(iss, clock, tmp_path):
    iss.delay = 19 * MINUTE
    with following(tmp_path, clock) as service:
        run(service, october("10 17:30"))
        rows = service.store.forecasts(HOURLY, october("10 14:00"))
    final = summed(minutes_of("ROSN"), "1h").close["2025-10-10 14:00":"2025-10-10 16:00"]
    assert [row.close for row in rows] == final.tolist()


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        (429, "throttled", "too many"),
        (500, "failed", "HTTP 500"),
        ("page", "failed", "could not be read"),
        ("hang", "unreachable", "no answer in time"),
    ],
)
def test_a_failure_is_named_and_made_up_for(iss, clock, tmp_path, fault, kind, words):
    source = MoexSource()
    with following(tmp_path, clock, sources={"moex": source}) as service:
        run(service)
        iss.fault, source.timeout_seconds = fault, 0.05 if fault == "hang" else 10
        run(service, october("10 15:17"))
        state, detail = state_of(service)
        assert (state, words in detail) == ("failing", True)
        assert set(service.collector.stats()["moex"].errors) == {kind}
        iss.fault, source.timeout_seconds = None, 10
        run(service, october("10 16:30"))
        assert state_of(service) == ("ok", None)
        rows = service.store.forecasts(HOURLY, october("10 14:00"))
    assert [row.bar_time for row in rows] == [october("10 14:00"), october("10 15:00")]


def test_candles_restated_after_a_split_bring_all_history_along(iss, clock, tmp_path):
    feed = HOURLY._replace(timeframe=Timeframe.M15)
    with following(tmp_path, clock, timeframes=["15m"]) as service:
        run(service)
        before = service.store.bars(feed)
        iss.split = 10
        run(service, clock.now + 15 * MINUTE)
        after = service.store.bars(feed)
    assert len(after) == len(before) + 1
    np.testing.assert_allclose(after.close[:-1], before.close / 10)


def test_an_unknown_symbol_says_so(iss, clock, tmp_path):
    with following(tmp_path, clock, "ROSM") as service:
        run(service)
        assert (
            "does not know the symbol ROSM" in state_of(service, HOURLY._replace(symbol="ROSM"))[1]
        )


def test_a_future_is_refused_with_the_reason(iss, clock):
    with pytest.raises(UnknownSymbol, match="only shares and indices"):
        MoexSource().fetch("SiZ5", Timeframe.H1, None, clock.now)


def test_a_symbol_stays_text_in_the_address(iss, clock):
    with pytest.raises(UnknownSymbol):
        MoexSource().fetch("A/B?C=1#D", Timeframe.H1, None, clock.now)
    assert iss.requests[0].startswith("/iss/securities/A%2FB%3FC%3D1%23D.json?")


class Brent:
    def fetch(self, symbol, timeframe, start, now):
        bars = simulated_bars(
            100 * DAY // timeframe.seconds, timeframe, start=at("2025-08-04T00:00Z")
        )
        return Reply(bars, market_of(zone=None, calendar="24/7"))


def test_the_rosneft_settings_give_forecasts_in_time_for_a_signal(iss, clock, tmp_path):
    settings = load(Path(__file__).parents[2] / "config/rosneft.toml", data_dir=tmp_path)
    clock.now = october("13 09:00")
    with opened(settings, clock, {"moex": MoexSource(), "yahoo": Brent()}) as service:
        run(service)
        assert not run(service, october("14 09:00")) & {"failing", "behind"}
        rows = service.store.forecasts(HOURLY._replace(timeframe=Timeframe.H4), october("13 08:00"))
        for feed in service.manager.watchlist.instruments:
            assert len(service.store.bars(feed))
    assert [row.origin for row in rows] == ["live"] * 5


@pytest.mark.parametrize(
    ("calendar", "day", "opens", "closes"),
    [
        ("MOEX", "2025-02-21", "2025-02-24 06:50", "2025-02-24 23:50"),
        ("MOEX", "2025-02-28", "2025-03-01 09:50", "2025-03-01 19:00"),
        ("MOEX", "2025-10-31", "2025-11-01 06:50", "2025-11-01 23:50"),
        ("MOEX", "2025-11-01", "2025-11-03 06:50", "2025-11-03 23:50"),
        ("MOEX", "2025-12-30", "2026-01-05 06:50", "2026-01-05 23:50"),
        ("MOEX", "2026-02-13", "2026-02-16 06:50", "2026-02-16 23:50"),
        ("MOEX", "2026-02-22", "2026-02-23 09:50", "2026-02-23 19:00"),
        ("MOEX", "2026-03-06", "2026-03-09 06:50", "2026-03-09 23:50"),
        ("MOEX", "2040-06-05", "2040-06-06 06:50", "2040-06-06 23:50"),
        ("MOEX-WEEKDAYS", "2026-02-20", "2026-02-24 06:50", "2026-02-24 23:50"),
        ("MOEX-INDEX", "2026-03-20", "2026-03-23 10:00", "2026-03-23 19:00"),
    ],
)
def test_the_next_session_follows_the_announced_hours(calendar, day, opens, closes):
    market = market_of(zone=None, calendar=calendar)
    found = market.next_bars(np.array([at(f"{day}T00:00Z")]), Timeframe.D1)
    assert [int(times[0]) for times in found] == [moscow(opens), moscow(closes)]


@needs_data
@pytest.mark.parametrize(("name", "calendar"), [("ROSN_10m", "MOEX"), ("RTSI_15m", "MOEX-INDEX")])
def test_the_hours_match_years_of_real_bars(name, calendar):
    found, market = read_bars(DATA / f"bars/{name}.csv.gz"), market_of(zone=None, calendar=calendar)
    times, timeframe = found.bars.time, found.timeframe
    assert market._sessions(times).trades_at(times).all()
    expected = market.next_bars(times[:-1], timeframe)[0]
    surprises = times[1:][expected != times[1:]]
    assert len(surprises) < len(times) / 1_000  # halts
