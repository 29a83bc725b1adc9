"""The signal's test: a forecast becomes a signal only once trading such forecasts has paid.

The test is an e-process. Whenever the expected return exceeds the cost, the trade from the next
open to the next close updates the e-value, with its gain after the cost in usual moves:

    e ← (e + instalment) · (1 + _STAKE · gain)

The instalments shrink and sum to one, so that an edge which appears late can still be found. If
the trades have no positive expectation, Ville's inequality bounds the chance that e *ever*
reaches THRESHOLD by 1 / THRESHOLD, however often one looks. (The bound takes a loss beyond
1 / _STAKE usual moves, which sets e to zero, as that size.)

Lowering e keeps the bound. So it is capped and decays, and is cut when Page's CUSUM finds that
the edge has gone. The CUSUM sums the log-likelihood ratio of no gain against the expected gain m:

    cusum ← max(0, cusum - m · (gain - m / 2))

m is the forecast gain times the slope of earlier gains on their forecasts, so that an edge of
which only a part can be traded does not count as gone.
"""

import math

from nextbar_models.compiled import Float64s, Row, clip, kernel, struct
from nextbar_models.forecast.distribution import QUANTILES, SHAPE

REASONS = (
    "edge",
    "return_not_feasible",
    "no_proven_edge",
    "below_cost",
    "next_bar_only",
    "input_missing",
)
EDGE, RETURN_NOT_FEASIBLE, NO_PROVEN_EDGE, BELOW_COST, NEXT_BAR_ONLY, INPUT_MISSING = range(
    len(REASONS)
)

E_PROCESS = struct(
    trades="i8",
    e_value="f8",
    cusum="f8",
    # The pending trade.
    side="i8",
    usual_move="f8",
    forecast_gain="f8",
    # Fading sums, whose ratio is the slope of gains on their forecasts.
    forecast_by_gain="f8",
    forecast_squared="f8",
)

THRESHOLD = 100.0
_LARGEST_E_VALUE = 30 * THRESHOLD
_LOW, _HIGH = QUANTILES.index(0.10), QUANTILES.index(0.90)
_DECAY = 0.001
_STAKE = 0.08
_LARGEST_GAIN = 5.0  # usual moves; one lucky bar proves nothing
_INSTALMENT_TRADES = 1_000.0  # half of the instalments' sum comes within this many trades
_CUSUM_LIMIT = 9.0
_LAPSED_E_VALUE = THRESHOLD / 10
_SLOPE_TRADES = 2_000.0


@kernel
def score_trade(e_process: Row, open_to_close: float, cost: float) -> None:
    """Score the trade on the bar that has just closed. NaN, for no bar, is no trade."""
    e_process.e_value *= 1 - _DECAY
    if e_process.side and math.isfinite(open_to_close):
        due = _INSTALMENT_TRADES + e_process.trades
        e_process.trades += 1
        staked = e_process.e_value + _INSTALMENT_TRADES / (due * (due + 1))
        gain = min((e_process.side * open_to_close - cost) / e_process.usual_move, _LARGEST_GAIN)
        e_process.e_value = min(staked * max(0.0, 1 + _STAKE * gain), _LARGEST_E_VALUE)
        _detect_lapse(e_process, max(gain, -_LARGEST_GAIN))


@kernel
def _detect_lapse(e_process: Row, gain: float) -> None:
    forecast, kept = e_process.forecast_gain, 1 - 1 / _SLOPE_TRADES
    slope = e_process.forecast_by_gain / max(e_process.forecast_squared, 1e-12)
    expected = forecast * clip(slope, 0.0, 1.0)
    e_process.forecast_by_gain = kept * e_process.forecast_by_gain + forecast * gain
    e_process.forecast_squared = kept * e_process.forecast_squared + forecast**2
    e_process.cusum = max(0.0, e_process.cusum - expected * (gain - expected / 2))
    if e_process.cusum > _CUSUM_LIMIT:
        e_process.e_value = min(e_process.e_value, _LAPSED_E_VALUE)
        e_process.cusum = 0.0


@kernel
def open_trade(e_process: Row, expected_return: float, quantiles: Float64s, cost: float) -> None:
    """Take the side of the forecast for the next bar, if it is worth the cost."""
    e_process.side = int(expected_return > cost) - int(expected_return < -cost)
    width = max(quantiles[_HIGH] - quantiles[_LOW], 1e-12)
    e_process.usual_move = width / (SHAPE[_HIGH] - SHAPE[_LOW])
    e_process.forecast_gain = min(
        (abs(expected_return) - cost) / e_process.usual_move, _LARGEST_GAIN
    )


@kernel
def reason(e_process: Row, return_feasible: bool) -> int:
    """The first condition that fails, or EDGE if the trade may be published as a signal."""
    if not return_feasible:
        return RETURN_NOT_FEASIBLE
    if e_process.e_value < THRESHOLD:
        return NO_PROVEN_EDGE
    return EDGE if e_process.side else BELOW_COST
