from dataclasses import replace
from itertools import pairwise

from nextbar.bars import Bars, Feed, PriceAdjustment
from nextbar.engine import retraining
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import HOUR, Timeframe
from tests.support.running import finish_training, hand_in, opened, pushed, settings_for

FEED = Feed("push", "X", Timeframe.H1)
BARS = simulated_bars(460)


def live(service, bars):
    for row in range(len(bars)):
        hand_in(service, bars[row : row + 1])
        finish_training(service)


def test_a_restart_after_any_bar_changes_nothing(tmp_path, clock):
    with opened(settings_for(tmp_path / "steady"), clock) as service:
        hand_in(service, BARS[:400])
        live(service, BARS[400:440])
        expected = service.store.forecasts(FEED), service.store.checkpoint(FEED)
    with opened(settings_for(tmp_path / "restarted"), clock) as service:
        hand_in(service, BARS[:400])
    for row in range(400, 440):
        with opened(settings_for(tmp_path / "restarted"), clock) as service:
            finish_training(service)
            live(service, BARS[row : row + 1])
            found = service.store.forecasts(FEED), service.store.checkpoint(FEED)
    assert found == expected
    assert len({row.model for row in found[0] if row.bar_time >= BARS.time[299]}) == 3


def test_nights_missed_while_down_are_made_up_for(tmp_path, clock):
    def run(folder, feed):
        with opened(settings_for(tmp_path / folder), clock) as service:
            hand_in(service, BARS[:400])
            feed(service, BARS[400:])
            return [replace(row, issued_at=0, origin="") for row in service.store.forecasts(FEED)]

    assert run("down", hand_in) == run("up", live)


def test_a_model_that_is_not_ready_never_holds_up_a_forecast(tmp_path, clock):
    with opened(settings_for(tmp_path), clock) as service:
        hand_in(service, BARS[:405])
        hand_in(service, BARS[405:410])
        hand_in(service, BARS[410:411])  # closes at 03:00, and nothing has been trained
        finish_training(service)
        hand_in(service, BARS[411:412])
        before, on_time, after = service.store.forecasts(FEED)[-3:]
    assert before.model == on_time.model != after.model
    assert after.model == "mlp-20200118T000000Z"


def test_a_split_reaches_neither_forecasts_nor_scores(tmp_path, clock):
    def run(folder, factor):
        with opened(settings_for(tmp_path / folder, pushed()), clock) as service:
            hand_in(service, BARS[:400])
            later = Bars(BARS.time[400:], BARS.values[400:] * [*[factor] * 4, 1])
            clock.now = int(BARS.time[-1]) + HOUR
            service.pipeline.write(
                [BarUpdate(FEED, Market(), later, PriceAdjustment(int(later.time[0]), factor))]
            )
            service.jobs.wait()
            scores = service.registry.series[FEED].state.record.scores(live=False, recent=False)
            return round(service.store.latest(FEED)[0].q95, 6), round(scores.quantile_loss, 8)

    assert run("split", 0.25) == run("whole", 1.0)


def test_every_series_retrains_at_night_and_the_learnable_go_first(tmp_path, clock, monkeypatch):
    markets = {
        "NOISE": simulated_bars(2_500, clustering=0),
        "HEIGHT": simulated_bars(2_501, clustering=0.6),
        "BOTH": simulated_bars(2_502, clustering=0.6, autocorrelation=0.4),
    }
    trained, real = [], retraining.train
    with opened(settings_for(tmp_path, *map(pushed, markets), workers=1), clock) as service:
        for symbol, bars in markets.items():
            hand_in(service, bars, symbol)
        monkeypatch.setattr(
            retraining, "train", lambda *job: trained.append(len(job[1])) or real(*job)
        )
        clock.now += 24 * HOUR
        finish_training(service)
    assert trained == [2_502, 2_501, 2_500]


def test_a_row_is_dated_and_judged_late_after_the_training_that_it_waited_for(
    tmp_path, clock, monkeypatch
):
    def slow(*job, train=retraining.train):
        clock.now += 600
        return train(*job)

    monkeypatch.setattr(retraining, "train", slow)
    with opened(settings_for(tmp_path), clock) as service:
        hand_in(service, BARS[:300])
        row = service.store.latest(FEED)[0]
    assert (row.origin, row.issued_at) == ("late", clock.now)


def test_a_model_that_missed_its_turn_serves_even_if_the_next_misses_too(tmp_path, clock):
    days = simulated_bars(304, Timeframe.D1)
    with opened(settings_for(tmp_path, pushed(timeframe="1d")), clock) as service:
        for start, stop in pairwise([0, *range(301, 305)]):  # the clock skips every night
            hand_in(service, days[start:stop], timeframe=Timeframe.D1)
            finish_training(service)
        rows = service.store.forecasts(FEED._replace(timeframe=Timeframe.D1), int(days.time[299]))
    assert [row.model[8:12] for row in rows] == ["1026", "1026", "1026", "1027", "1028"]
