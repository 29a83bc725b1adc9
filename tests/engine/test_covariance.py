import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextbar.bars import Bars
from nextbar.engine.covariance import PRIOR, WINDOW_BARS, Returns, covariance

DAYS = np.arange(1_500)
WEEKDAYS = DAYS[DAYS % 7 < 5]


def bars_at(days, log_prices):
    return Bars(86_400 * days, np.exp(log_prices)[:, None].repeat(5, axis=1))


def walks(correlation, steps=1_500, seed=0):
    truth = [[1, correlation], [correlation, 1]]
    return np.random.default_rng(seed).multivariate_normal([0, 0], truth, steps).cumsum(0).T / 100


def correlation_of(*bars):
    return covariance(bars, np.ones(len(bars)))[0, 1]


@pytest.mark.parametrize("truth", [-0.8, 0.0, 0.8])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (2 * DAYS, 2 * DAYS),
        (2 * DAYS, 2 * DAYS + 1),
        (2 * DAYS, 2 * WEEKDAYS),
        (2 * DAYS + 1, 2 * WEEKDAYS),
        (2 * DAYS[DAYS % 11 > 0], 2 * DAYS[DAYS % 13 > 0]),
        (2 * DAYS, 2 * DAYS[-200:]),
    ],
    ids=["together", "12 hours apart", "weekends", "both", "holidays", "young"],
)
def test_the_true_correlation_is_found(truth, first, second):
    """The closes are given in half days, and labelled with their dates."""
    found = [
        correlation_of(bars_at(first // 2, x[first]), bars_at(second // 2, y[second]))
        for x, y in (walks(truth, 3_000, seed) for seed in range(20))
    ]
    assert np.mean(found) == pytest.approx(truth, abs=0.08)


def test_a_rebound_that_both_series_share_is_no_lead():
    x, y = np.diff(walks(0.8, 1_501)) + walks(0.8, seed=1) / 2
    assert correlation_of(bars_at(DAYS, x), bars_at(DAYS, y)) == pytest.approx(0.8, abs=0.06)


def test_without_shared_moves_a_pair_is_neither_independent_nor_a_hedge():
    x, y = walks(-0.9)
    for other in (bars_at(DAYS[:100], y[:100]), bars_at(DAYS, 0 * y), bars_at(DAYS[-1:], y[-1:])):
        assert correlation_of(bars_at(DAYS[200:], x[200:]), other) == pytest.approx(PRIOR, abs=0.01)
    assert correlation_of(bars_at(DAYS, x), bars_at(DAYS[-4:], -x[-4:])) > -0.3


def test_twins_are_close_but_no_perfect_hedge():
    twin = bars_at(DAYS, walks(0)[0])
    assert 0.97 < correlation_of(twin, twin) < 0.999


@st.composite
def books(draw):
    """Twins, flat prices, jumps, holes, any ages, and often more series than bars."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    days = DAYS[: draw(st.sampled_from([2, 10, 60, 1_500]))]
    common, bars = random.standard_t(2, len(days) + 1).cumsum(), []
    for _ in range(draw(st.integers(1, 30))):
        own = random.normal(size=len(days)).cumsum() * random.choice([0, 1])
        prices = (own + random.choice([-1, 0, 1]) * common[random.integers(2) :][: len(days)]) / 1e3
        kept = days[(random.random(len(days)) < random.choice([0.1, 0.7, 1])) | (days == 0)]
        first, last = np.sort(random.integers(len(kept), size=2))
        kept = kept[random.choice([0, first]) : random.choice([last + 1, len(kept)])]
        bars.append(bars_at(kept, prices[kept]))
    return bars, 10 ** random.uniform(-3, 0, len(bars))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(books())
def test_every_matrix_is_positive_definite_with_the_series_own_variances(book):
    bars, volatilities = book
    matrix = covariance(bars, volatilities)
    assert np.array_equal(matrix, matrix.T)
    assert np.array_equal(matrix.diagonal(), volatilities**2)
    assert np.linalg.eigvalsh(matrix / np.outer(volatilities, volatilities))[0] > 1e-4


@settings(max_examples=100, derandomize=True, deadline=None)
@given(books(), st.floats(0, 1))
def test_neither_later_bars_nor_those_before_the_window_change_a_matrix(book, share):
    bars, volatilities = book
    whole = Returns(bars)
    times = whole.time[whole.time >= max(one.time[0] for one in bars)]
    now = int(times[int(share * (len(times) - 1))])
    known = [one.between(None, now, WINDOW_BARS) for one in bars]
    np.testing.assert_allclose(
        whole.covariance(now, volatilities), covariance(known, volatilities), rtol=1e-7, atol=1e-12
    )
