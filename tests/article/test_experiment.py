import json
from dataclasses import asdict, replace

import numpy as np
import pytest

from nextbar.article.methods import BACKPROP, METHODS, STABLE, Task, TrainingRun
from nextbar.article.report import comparison_report
from nextbar.article.summary import Spread, conclusion, spread, summarise, tables
from nextbar.article.tuning import compare
from nextbar.article.windows import Part, parts_of
from nextbar.errors import NextbarError
from nextbar_models import LogReturns


def log_returns(count=1_005, autocorrelation=0.0):
    random = np.random.default_rng(0)
    returns = random.normal(0, 0.01, count)
    for n in range(1, count):
        returns[n] += autocorrelation * returns[n - 1]
    prices = np.column_stack([0 * returns, returns.clip(0), returns.clip(None, 0), returns])
    time = 3_600 * np.arange(count)
    return LogReturns(time, time, prices, np.ones(count), random.normal(0, 0.01, (count, 1)))


TASK = Task(parts_of(log_returns(autocorrelation=0.7), "return", 4), hidden=8, iterations=20_000)


@pytest.fixture(scope="module")
def found():
    return compare(TASK, seeds=3)


@pytest.mark.parametrize("target", ["return", "height"])
def test_a_later_bar_changes_no_earlier_example_nor_its_own_inputs(target):
    plain, changed = log_returns(), log_returns()
    changed.prices[700:] *= 3
    changed.inputs[700:] *= 3
    before, after = (parts_of(item, target, 4) for item in (plain, changed))
    np.testing.assert_equal(before.training, after.training)
    row = 700 - 5 - 600  # the example whose target is bar 700
    inputs, targets = (a != b for a, b in zip(before.validation, after.validation, strict=True))
    assert np.flatnonzero(targets)[0] == row
    assert inputs[: row + 2].sum(axis=1).tolist() == [0] * (row + 1) + [2]


def test_an_input_that_never_arrives_is_a_column_of_zeros():
    absent = replace(log_returns(), inputs=np.full((1_005, 1), np.nan))
    assert not parts_of(absent, "return", 4).unseen.inputs[:, -1].any()


def test_a_window_too_long_for_the_history_is_refused():
    with pytest.raises(NextbarError, match="shorter --window"):
        parts_of(log_returns(400), "return", 300)


def test_every_tuned_method_tries_as_many_rates_and_learns_what_can_be_learned(found):
    tuned = [method for method in METHODS if len(method.rates) > 1]
    assert {len(set(method.rates)) for method in tuned} == {8}
    for method in tuned:
        assert all(0.4 < run.unseen_error < 0.85 for run in found.outcomes[method.name].runs)


def test_nothing_is_learned_from_noise():
    summary = summarise(compare(Task(parts_of(log_returns(), "return", 4), 8, 3_000), seeds=3))
    assert min(result.unseen_error.median for result in summary.methods.values()) > 0.95


def test_the_unseen_part_decides_nothing(found):
    inputs, targets = TASK.parts.unseen
    other = compare(replace(TASK, parts=replace(TASK.parts, unseen=Part(inputs, -targets))), 3)
    assert other.level == found.level
    for name, ours in found.outcomes.items():
        theirs = other.outcomes[name]
        assert (ours.rate, ours.race_rate) == (theirs.rate, theirs.race_rate)
        assert ours.runs[0].unseen_error != theirs.runs[0].unseen_error


def test_the_unseen_error_is_that_of_the_best_weights_and_not_the_last():
    twin = replace(TASK, parts=replace(TASK.parts, unseen=TASK.parts.validation))
    run = twin.run(BACKPROP, 0.3, seed=0)
    assert run.unseen_error == run.validation_error < run.errors[-1]


def test_a_race_stops_at_the_first_check_within_the_level():
    whole, race = TASK.run(BACKPROP, 0.01, 0), TASK.run(BACKPROP, 0.01, 0, level=0.9)
    stop = np.isfinite(race.errors).sum() - 1
    assert whole.errors[:stop].min() > 0.9 >= whole.errors[stop] == race.errors[stop]
    assert TASK.iterations_to(0.9, race) == TASK.checks[stop]
    assert not race.diverged


def test_only_shares_from_entropy_differ_from_run_to_run():
    for entropy in (False, True):
        a, b = (TASK.run(replace(STABLE, entropy=entropy), 0.03, 0) for _ in range(2))
        assert (a.unseen_error != b.unseen_error) == entropy


def test_an_overflow_is_reported_as_divergence_and_never_as_nan(found):
    wild = [TASK.run(BACKPROP, np.inf, seed) for seed in range(3)]
    outcome = replace(found.outcomes["sgd"], runs=wild, races=wild)
    summary = summarise(replace(found, outcomes=found.outcomes | {"sgd": outcome}))
    result = json.loads(json.dumps(asdict(summary), allow_nan=False))["methods"]["sgd"]
    assert (result["diverged"], result["race"]["reached"]) == (3, 0)
    assert result["validation_error"]["median"] is result["race"]["seconds"]["median"] is None
    assert tables(summary)[1].rows[4][3] == "never"
    page = comparison_report("<i>X", {"return": summary})
    assert ">overflow</td>" in page
    assert "<h1>&lt;i&gt;X</h1>" in page


def test_the_conclusion_names_a_winner_only_where_the_quartiles_are_apart(found):
    summary = summarise(found)

    def result(seconds, error):
        race = replace(summary.methods["sgd"].race, seconds=Spread(*seconds))
        return replace(summary.methods["sgd"], race=race, unseen_error=Spread(*error))

    methods = {
        "sgd": result((0.002, 0.003, 0.004), (0.5, 0.6, 0.7)),
        "literal": result((None, None, None), (0.8, 0.9, 1)),
        "stable": result((0.001, 0.001, 0.001), (0.4, 0.5, 0.6)),
    }
    assert conclusion(replace(summary, methods=methods)) == (
        "The article's method against backprop: slower to reach the same error (never against"
        " 3.00 ms), and less accurate on unseen bars (an error of 0.900 against 0.600)."
        " nextbar's variant against backprop: faster to reach the same error (1.00 ms against"
        " 3.00 ms), and not clearly more or less accurate on unseen bars (an error of 0.500 against"
        " 0.600)."
    )


def test_overshoot_is_the_largest_rise_above_the_lowest_error_so_far():
    assert TrainingRun(np.array([4.0, 1.0, 1.5, 0.5, 0.6]), 0.5, diverged=False).overshoot == 0.5


def test_seeds_that_never_arrive_count_against_the_median():
    assert spread([1, 2, 3, np.inf, np.inf]) == Spread(2, 3, None)
    assert spread([1, 2, np.inf, np.inf, np.inf]).median is None
