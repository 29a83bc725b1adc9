import numpy as np
import pytest
from scipy.signal import lfilter

from nextbar.bars import Bars
from nextbar.errors import NextbarError
from nextbar.research.evaluate import bars_to_replay, evaluate_basket
from nextbar.research.intervals import Pair, estimate
from nextbar.research.scoring import PEERS, Sample
from nextbar.research.verdict import sentence
from nextbar.sources.simulated import simulated_bars
from tests.support.datasets import dataset, flagged, rescaled


def row(result, rival, measure):
    return result.table.set_index(["series", "rival", "measure"]).loc["X", rival, measure]


def test_every_peer_is_calibrated_and_knows_only_the_past():
    log_returns = dataset(simulated_bars(8_000, clustering=0.2)).log_returns()
    whole, start = (Sample.of(log_returns[:n], 5, np.zeros(n, bool)) for n in (8_000, 1_000))
    for peer in PEERS:
        assert whole.peers[peer][299:1_000].tobytes() == start.peers[peer][299:].tobytes()
        assert np.nanmean(whole.touches(whole.peers[peer]), axis=0)[[1, 8]] == pytest.approx(
            0.05, abs=0.015
        )


def test_only_outcomes_that_lie_wholly_in_a_halt_are_left_out():
    log_returns, bars = dataset(simulated_bars(500)).log_returns(), np.arange(500)
    sample = Sample.of(log_returns, 5, (bars >= 400) & (bars < 407))
    assert sorted(set(range(350, 495)) - set(sample.rows)) == [399, 400, 401]


def test_the_position_meets_its_target_and_pays_half_a_round_trip_for_each_trade():
    log_returns = dataset(simulated_bars(5_000, clustering=0)).log_returns()
    sample = Sample.of(log_returns, 5, np.zeros(5_000, bool))
    forecasts = sample.peers["constant"].copy()
    forecasts["volatility"] = 0.005 * 5**0.5
    forecasts["volatility"][1_000:] *= 1.04  # within the band
    forecasts["volatility"][-100:] *= 2 / 1.04
    free, paid = (sample.scores(forecasts, cost)["gain"][sample.compared] for cost in (0, 0.01))
    assert free.std() * 8_766**0.5 == pytest.approx(0.1, rel=0.04)
    position = 0.1 / 8_766**0.5 / 0.005
    assert (free - paid).sum() == pytest.approx(position / 2 * 0.005)


@pytest.mark.parametrize("copies", [1, 5])
def test_intervals_hold_under_overlap_and_for_series_that_move_together(copies):
    random, time, missed = np.random.default_rng(0), np.arange(3_000), 0
    for _ in range(200):
        scores = lfilter(np.ones(20), [1, -0.9], random.normal(size=(2, 1, 3_200)))[..., 200:]
        found = estimate([Pair(time, *scores)] * copies, 20, ratio=False)
        missed += not found.low < 0 < found.high
    assert 3 <= missed <= 18


def test_a_gap_that_seeds_explain_is_not_certain():
    ours, theirs = (np.outer(seeds, np.ones(500)) for seeds in ([1, 1.1, 1.2], [1.1, 1.2, 1.3]))
    found = estimate([Pair(np.arange(500), ours, theirs)], 1, ratio=True)
    assert found.low < found.value < 1 < found.high


def test_another_seed_is_not_called_different():
    findings = []
    for seed in range(8):
        bars = simulated_bars(800, seed=seed)
        ours, theirs = ({"X": dataset(bars, seed=seed + n)} for n in (0, 1))
        findings.append(evaluate_basket(ours, theirs, horizon=5).findings["other settings"])
    assert findings.count("no clear difference") >= 7


@pytest.mark.parametrize("horizon", [1, 20])
def test_constant_volatility_shows_no_gain_over_the_constant(horizon):
    basket = {str(n): dataset(simulated_bars(2_000, seed=n, clustering=0)) for n in range(3)}
    assert evaluate_basket(basket, horizon=horizon).findings["constant"] in {
        "worse",
        "no clear difference",
    }


def test_a_useful_feature_and_a_real_difference_are_found_but_noise_is_not():
    bars, done = flagged(simulated_bars(2_500), 0.15), []
    ours, theirs = {"X": dataset(bars, ("flag", "noise"))}, {"X": dataset(bars)}
    result = evaluate_basket(ours, theirs, horizon=1, progress=done.append)
    assert result.findings["other settings"] == result.findings["without flag"] == "better"
    assert result.findings["without noise"] != "better"
    assert "The feature flag helps with stops and volatility." in result.verdict
    assert sum(done) == bars_to_replay(ours, theirs)


def test_a_bad_tick_does_not_flatter_us():
    bars = simulated_bars(1_500)
    values = bars.values.copy()
    values[900, 2] /= 100
    clean, spoiled = (
        row(evaluate_basket({"X": dataset(each)}, horizon=5), "ATR", "stop_loss").estimate
        for each in (bars, Bars(bars.time, values))
    )
    assert spoiled > clean - 0.02


def test_a_second_fetch_is_compared_on_the_first_ones_bars_and_other_files_are_refused():
    bars = simulated_bars(610)
    ours, theirs = ({"X": dataset(each, source="yahoo")} for each in (bars[:600], bars[5:]))
    assert (
        row(evaluate_basket(ours, theirs, horizon=1), "other settings", "stop_loss").estimate == 1
    )
    with pytest.raises(NextbarError, match="give X different bars"):
        evaluate_basket({"X": dataset(bars[:600])}, {"X": dataset(bars)}, horizon=1)


@pytest.mark.parametrize("flat", [False, True])
def test_too_few_bars_get_a_clear_message(flat):
    bars = rescaled(simulated_bars(900), np.zeros(900)) if flat else simulated_bars(450)
    with pytest.raises(NextbarError, match=r"X is too short .* 400 are needed"):
        evaluate_basket({"X": dataset(bars)}, horizon=20)


@pytest.mark.parametrize(
    ("stops", "volatility", "words"),
    [
        ("no clear difference", "no clear difference", "No clear difference from ATR."),
        ("worse", "no clear difference", "Worse than ATR on stops."),
        ("better", "worse", "Better than ATR on stops, but worse on volatility."),
        ("no clear difference", "better", "Better than ATR on volatility."),
    ],
)
def test_the_verdict_hides_no_loss(stops, volatility, words):
    assert sentence("ATR", {"stop_loss": stops, "volatility_loss": volatility}) == words
