"""When a forecast becomes a signal: only once trading such forecasts has proved to pay.

The proof is a test by betting. Whenever the expected move exceeds the cost, a gambler stakes a
fixed part of its wealth on that trade, from the next open to the next close, after the cost.
It is given one unit of wealth in all, in ever smaller instalments, so that it can still profit
from an edge that appears late. If the trades have no positive expectation, Ville's inequality
bounds the chance that its wealth *ever* reaches PROOF by 1 / PROOF, however often one looks.
(The bound takes a loss beyond 1 / _STAKE usual moves, which ruins the gambler, as that size.)

Throwing wealth away keeps the bound. So wealth is capped and leaks, and the proof lapses soon
after the edge does.
"""

import math

import numpy as np

from nextbar_models.compiled import Float64s, Row, Rows, kernel
from nextbar_models.forecast.distribution import QUANTILES, SHAPE

REASONS = ("edge", "warming_up", "return_not_feasible", "no_proven_edge", "below_cost")
EDGE, WARMING_UP, RETURN_NOT_FEASIBLE, NO_PROVEN_EDGE, BELOW_COST = range(len(REASONS))

EVIDENCE = np.dtype(
    [("trades", "i8"), ("wealth", "f8"), ("side", "i8"), ("usual_move", "f8")], align=True
)

PROOF = 100.0
_MOST_WEALTH = 30 * PROOF
_LOW, _HIGH = QUANTILES.index(0.10), QUANTILES.index(0.90)
_LEAK = 0.001
_STAKE = 0.08
_LARGEST_GAIN = 5.0  # usual moves; one lucky bar proves nothing
_INSTALMENT_TRADES = 1_000.0  # half of the unit is paid within this many trades


@kernel
def settle(evidence: Row, open_to_close: float, cost: float) -> None:
    """Settle the bet on the bar that has just closed. NaN, for no bar, is no trade."""
    evidence.wealth *= 1 - _LEAK
    if evidence.side and math.isfinite(open_to_close):
        due = _INSTALMENT_TRADES + evidence.trades
        evidence.trades += 1
        staked = evidence.wealth + _INSTALMENT_TRADES / (due * (due + 1))
        gain = min((evidence.side * open_to_close - cost) / evidence.usual_move, _LARGEST_GAIN)
        evidence.wealth = min(staked * max(0.0, 1 + _STAKE * gain), _MOST_WEALTH)


@kernel
def bet(evidence: Row, expected_return: float, quantiles: Float64s, cost: float) -> None:
    """Take the side of the forecast for the next bar, if it is worth the cost."""
    evidence.side = (expected_return > cost) - (expected_return < -cost)
    width = max(quantiles[_HIGH] - quantiles[_LOW], 1e-12)
    evidence.usual_move = width / (SHAPE[_HIGH] - SHAPE[_LOW])


@kernel
def rerun(
    states: Rows,
    expected_return: Float64s,
    quantiles: Float64s,
    open_to_close: Float64s,
    cost: float,
) -> None:
    """Start the test again, and take it through these forecasts. The last one stays pending."""
    evidence = states[0]
    evidence.trades = evidence.side = 0
    evidence.wealth = evidence.usual_move = 0.0
    for n in range(len(expected_return)):
        if n:
            settle(evidence, open_to_close[n - 1], cost)
        bet(evidence, expected_return[n], quantiles[n], cost)


@kernel
def reason(evidence: Row, warm: bool, return_feasible: bool) -> int:
    """The first condition that fails, or EDGE if the bet may be published as a signal."""
    if not warm:
        return WARMING_UP
    if not return_feasible:
        return RETURN_NOT_FEASIBLE
    if evidence.wealth < PROOF:
        return NO_PROVEN_EDGE
    return EDGE if evidence.side else BELOW_COST
