import numpy as np
import pandas as pd
import pytest

from nextbar.client import Portfolio
from nextbar.errors import NextbarError


def matrix(correlation=0.5):
    """A and B have volatilities of 10% and 20%. C has 5%, and is independent of both."""
    both = correlation * 0.02
    values = [[0.01, both, 0], [both, 0.04, 0], [0, 0, 0.0025]]
    return pd.DataFrame(values, list("ABC"), list("ABC"))


BOOK = Portfolio(matrix())


def test_own_risks_follow_the_weights_and_the_book_meets_its_target():
    sizes = BOOK.sizes({"B": -1, "A": 2, "C": 0}, risk=0.03)
    unit = 0.03 / np.sqrt(4 + 1 - 2 * 2 * 0.5)
    assert sizes.to_dict() == pytest.approx({"B": -unit / 0.2, "A": 2 * unit / 0.1, "C": 0})
    assert BOOK.volatility(sizes) == pytest.approx(0.03)
    assert BOOK.contributions(sizes).to_dict() == pytest.approx({"B": 0, "A": 1, "C": 0})
    assert Portfolio(matrix()[list("CAB")]).volatility(sizes) == pytest.approx(0.03)


def test_a_hedge_contributes_less_than_nothing_and_an_empty_book_has_no_risk():
    assert list(BOOK.contributions({"A": 1, "B": -0.1})) == pytest.approx([9 / 8.4, -0.6 / 8.4])
    assert BOOK.volatility({}) == BOOK.volatility({"A": 0}) == 0


def test_the_cap_is_on_gross_leverage():
    assert list(BOOK.sizes({"A": 1, "B": -1}, 0.5)) == pytest.approx([2 / 3, -1 / 3])
    assert list(BOOK.sizes({"A": 1, "B": -1}, 0.5, max_leverage=3)) == pytest.approx([2, -1])


def test_held_sizes_are_kept_while_they_are_near_and_on_the_same_side():
    weights = {"A": 1, "B": 1}
    a, b = BOOK.sizes(weights, 0.03)
    held = {"A": 1.04 * a, "B": -b, "C": 0.3}
    assert BOOK.sizes(weights, 0.03, held=held).to_dict() == {"A": 1.04 * a, "B": b, "C": 0}
    assert list(BOOK.sizes(weights, 0.03, held=held, tolerance=0.03)) == [a, b, 0]


def test_held_sizes_never_take_the_book_past_its_cap_or_far_from_its_target():
    weights = {"A": 1, "B": -1}
    capped = BOOK.sizes(weights, 0.5)
    assert BOOK.sizes(weights, 0.5, held=capped * 1.02).equals(capped)
    assert BOOK.sizes(weights, 0.5, held=capped * 0.98).equals(capped * 0.98)
    twins = Portfolio(matrix(0.999))
    sizes = twins.sizes(weights, 0.001)
    assert twins.sizes(weights, 0.001, held=sizes * [1.04, 0.96]).equals(sizes)


def test_a_symbol_without_a_forecast_matters_only_when_it_is_traded():
    young = matrix()
    young.loc["C"] = young["C"] = np.nan
    assert list(Portfolio(young).sizes({"A": 1, "C": 0}, 0.01)) == pytest.approx([0.1, 0])
    with pytest.raises(NextbarError, match="no forecast for C"):
        Portfolio(young).sizes({"A": 1, "C": 1}, 0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BOOK.sizes({"X": 1}, 0.01), "'X', which is not in"),
        (lambda: BOOK.sizes({"A": 1}, 0.01, held={"X": 1}), "`held` names 'X'"),
        (lambda: BOOK.sizes({"A": 1}, 0.01, held=0.5), "a number by symbol"),
        (lambda: BOOK.sizes({"A": 0}, 0.01), "not 0"),
        (lambda: BOOK.sizes({"A": np.nan}, 0.01), "finite number for A"),
        (lambda: BOOK.sizes({"A": "long"}, 0.01), "finite number for A"),
        (lambda: BOOK.sizes({"A": 1}, 3), "`risk`"),
        (lambda: BOOK.sizes({"A": 1}, 0.01, max_leverage=0), "`max_leverage`"),
        (lambda: BOOK.sizes({"A": 1}, 0.01, tolerance=1), "`tolerance`"),
        (lambda: BOOK.volatility(pd.Series([1, 1], ["A", "A"])), "twice"),
        (lambda: BOOK.contributions({"A": 0}), "not 0"),
        (lambda: Portfolio(matrix().to_numpy()), "square DataFrame"),
        (lambda: Portfolio(pd.concat({1: matrix(), 2: matrix()})), r"\.loc\[bar_time\]"),
        (lambda: Portfolio(matrix(1.1)).volatility({"A": 1, "B": 1}), "positive definite"),
        (lambda: Portfolio(matrix(np.nan)).volatility({"A": 1, "B": 1}), "finite"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(NextbarError, match=message):
        call()
