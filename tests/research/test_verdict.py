"""One set of figures from replay, evaluate and the service, and what is said of them."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import nextbar
from nextbar.bars import COLUMNS, Bars
from nextbar.errors import NextbarError
from nextbar.research.comparison import BASKET, OURS, Scored
from nextbar.research.dataset import load_dataset
from nextbar.research.evaluate import evaluate_basket
from nextbar.research.evaluation import Evaluation
from nextbar.research.replay import replay_to_files
from nextbar.research.scoring import ATR_FORMS
from nextbar.sources.simulated import simulated_bars
from tests.support.datasets import dataset
from tests.support.running import serving, settings_for


def frame(bars):
    return pd.DataFrame(bars.values, pd.to_datetime(bars.time, unit="s", utc=True), COLUMNS)


def saved(path, bars):
    frame(bars).to_csv(path, index_label="time")
    return str(path)


def minute(time):
    return f"{pd.Timestamp(time, unit='s'):%Y-%m-%d %H:%M}"


def with_forecasts(one, forecasts):
    return Evaluation({"X": Scored.of(one.dataset, one.sample, forecasts)}, 1, None)


@pytest.fixture(scope="module")
def scored():
    return evaluate_basket({"X": dataset(simulated_bars(3_000))}, horizon=1).basket["X"]


@pytest.mark.parametrize("horizon", [1, 20])
def test_replay_evaluate_and_the_service_agree_across_a_closure(tmp_path, clock, horizon):
    whole = simulated_bars(1_000)
    values = whole.values.copy()
    values[700:, :4] *= (
        0.85 * values[599, 3] / values[699, 3]
    )  # the market reopens far below every stop
    bars = Bars(whole.time[:600], values[:600]).merged(Bars(whole.time[700:], values[700:]))
    path = saved(tmp_path / "X.csv", bars)
    evaluated = nextbar.evaluate(path, horizon=horizon)
    data = {"X 1h": load_dataset(path, horizon=horizon)}
    (replayed,) = replay_to_files(data, [horizon], live_from=2**32)
    with serving(settings_for(tmp_path), clock) as served:
        served.push(bars)
        served.service.jobs.wait()
        records = served.http.get("/v1/series/X/1h").json()["horizon_records"]
    record = next(one["replay"]["overall"] for one in records if one["horizon"] == horizon)

    pd.testing.assert_frame_equal(replayed.table, evaluated.table)
    assert replayed.verdict == evaluated.verdict
    table = evaluated.bars("X 1h")
    assert (record["bars"], record["unscored"]) == (len(table), 0) == (851 - horizon, 0)
    assert table["long_touched"][: frame(bars).index[599]][-horizon:].all()
    rates = evaluated.touch_rates.iloc[0][list(record["touch_rates"])]
    assert rates.to_dict() == pytest.approx(record["touch_rates"])
    for loss in ("stop_loss", "volatility_loss"):
        ratio = evaluated.rivals(BASKET)["ATR"][loss]["estimate"]
        assert ratio == pytest.approx(record[f"{loss}_ratio"], 1e-5)
    (hole,) = evaluated.data_notes["X 1h"]
    assert f"from {minute(whole.time[599])} to {minute(whole.time[700])}" in hole.text


@pytest.mark.parametrize(("side", "levels"), [("long", "low"), ("short", "high")])
def test_stops_that_are_too_tight_are_in_the_verdict_everywhere(scored, side, levels):
    tight = scored.forecasts[OURS].copy()
    assert not with_forecasts(scored, tight).verdicts["X"].missed
    tight[f"{levels}_quantiles"] *= 2 / 3
    result = with_forecasts(scored, tight)
    fields = json.loads(result.to_json())
    for text in (result.verdict, str(result), fields["verdict"]):
        assert f"stops of {side}s missed their promise" in text
        assert text.count("missed their promise") == 1
    promise = fields["verdicts"]["X"]["promises"][side]
    assert promise["missed"] == "too_often"
    assert promise["rate"] == pytest.approx(result.bars("X")[f"{side}_touched"].mean())


@pytest.mark.parametrize("peer", ATR_FORMS)
def test_a_copy_of_any_form_of_atr_is_no_reason_to_switch(scored, peer):
    copied = scored.forecasts[peer].copy()
    copied[np.isnan(copied["volatility"])] = copied[300]
    result = with_forecasts(scored, copied)
    assert result.findings[peer] == "no clear difference"
    assert result.verdict.startswith(("No clear difference:", "Do not switch:", "Mixed:"))


def test_worse_turnover_is_said(scored):
    jumpy = scored.forecasts[OURS].copy()
    jumpy["volatility"][::2] *= 1.2
    assert "Turnover a bar is worse than with" in with_forecasts(scored, jumpy).verdict


def test_the_books_money_is_that_of_its_curve_when_series_differ_in_length():
    basket = {
        "A": dataset(simulated_bars(1_200)),
        "B": dataset(simulated_bars(1_200, seed=1)[600:]),
    }
    result = evaluate_basket(basket, horizon=1)
    curve, money = result.book_returns(), result.verdicts[BASKET].measures
    for column, side in (("net_return", "ours"), ("peer_net_return", "theirs")):
        summed = pd.Series([0, *curve[column].cumsum()])
        assert money["net_return"][side] == pytest.approx(summed.iloc[-1] / len(curve) * 8_766)
        assert money["drawdown"][side] == pytest.approx((summed.cummax() - summed).max())


@pytest.mark.parametrize("count", [1_000, 2_000])
def test_closes_alone_give_no_win_and_are_dated(count):
    bars = simulated_bars(2_000)
    values = bars.values.copy()
    values[:count, :3] = values[:count, 3:4]
    result = evaluate_basket({"X": dataset(replace(bars, values=values))}, horizon=1)
    (note,) = result.data_notes["X"]
    assert (
        f"{count:,} bars from {minute(bars.time[0])} to {minute(bars.time[count - 1])}" in note.text
    )
    assert note.text in str(result)
    assert note.text in result.to_json()
    assert result.bars("X")["peer_long_stop"][: count - 49].isna().all()
    if count == len(bars):
        assert result.verdict.startswith("No verdict")
    else:
        clean = evaluate_basket({"X": dataset(bars[count:])}, horizon=1)
        mixed, sound = (r.rivals("X")["ATR"]["stop_loss"]["estimate"] for r in (result, clean))
        assert mixed > sound - 0.02


def test_inputs_that_end_or_never_overlap_a_split_and_dropped_rows_are_dated(tmp_path):
    bars = simulated_bars(1_200)
    own = frame(bars[600:]).copy()
    own.iloc[300:, :4] /= 2
    own.iloc[100, 1] = own.iloc[100, 2] / 2
    result = nextbar.evaluate(own, inputs=[frame(bars[:1_000]), frame(bars[:300])])
    (notes,) = result.data_notes.values()
    text, last = " ".join(note.text for note in notes), minute(bars.time[-1])
    assert f"input 1 ends early, and is missing from {minute(bars.time[999])} to {last}" in text
    assert f"input 2 has no bars from {minute(bars.time[600])} to {last}" in text
    assert f"jumps on {minute(bars.time[900])}" in text
    (dropped,) = (note.text for note in notes if note.text.startswith("Dropped 1 row"))
    assert minute(bars.time[700])[:10] in dropped


@pytest.mark.parametrize("count", [50, 51, 52, 170, 200])
def test_a_short_replay_gives_no_verdict(count):
    for result in replay_to_files({"X": dataset(simulated_bars(count))}, [1, 20]):
        assert "No verdict: too few bars" in str(result)
        assert "nan" not in str(result)


@pytest.mark.parametrize(
    ("command", "option"), [("evaluate", "report"), ("replay", "report"), ("replay", "out")]
)
def test_only_a_file_of_the_same_kind_is_replaced(tmp_path, command, option):
    bars, run = simulated_bars(400), getattr(nextbar, command)
    other, link, own = tmp_path / "other.csv", tmp_path / "link", tmp_path / "own"
    saved(other, bars)
    link.symlink_to(other)
    before = other.read_bytes()
    for path in (other, link):
        with pytest.raises(NextbarError, match="is not the kind of file"):
            run(frame(bars), **{option: path})
    assert other.read_bytes() == before
    run(frame(bars[:300]), **{option: own})
    first = own.read_bytes()
    run(frame(bars), **{option: own})
    assert own.read_bytes() != first
