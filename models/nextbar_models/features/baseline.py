"""Baseline volatility: the next bar's expected absolute return and height, in log units.

    scale = a mix of EWMAs of height · the coming bar's seasonal factors

The networks forecast in units of these scales, so they only have to correct the baseline.
"""

import math

import numpy as np

from nextbar_models.compiled import Float64s, Row, clip, kernel, struct
from nextbar_models.config import CLOSE, HIGH, LOW, OPEN
from nextbar_models.features import flat_bars, variance
from nextbar_models.features import seasonal_ewma as ewma
from nextbar_models.features.seasonal_ewma import FAST, SLOW, SLOWEST
from nextbar_models.features.session_gaps import DAY, FINEST_SLOT

SCALED_BAR = struct(
    # The bar that has just closed; scaled by what was expected of it.
    time="i8",
    gap="f8",
    change="f8",
    low="f8",
    height="f8",
    scaled_return="f8",
    scaled_gap="f8",
    scaled_height="f8",
    scaled_range="f8",  # as scaled_height, but estimated where the bar has one price
    range_expected="?",
    informative="?",  # False for a flat bar or a rebound, which say nothing of a move's size
    halted="?",  # flat, in a run too long to be thin trading
    rebound="?",  # it undid a bad tick
    # What is known of the next one, should it move.
    lacking="?",  # an input or a feature that was due
    range_scale="f8",  # its height, should it have more than one price
    return_scale="f8",
    height_scale="f8",
    long_run_height="f8",
    naive_spread="f8",
    naive_height="f8",
)

BASELINE = struct(
    bars="i8",
    local_time="i8",
    return_scale="f8",
    height_scale="f8",
    naive_spread="f8",
    naive_height="f8",
    range_scale="f8",
    variance=variance.VARIANCE,
    flats=flat_bars.FLAT_BARS,
    last_ranges=("f8", 3),  # without their season, and uncapped
    shock="f8",  # the least that the level may be
    mean_change="f8",
    mean_square="f8",
    # How many times their usual size a raised flag makes the coming return and height.
    flag_return="f8",
    flag_height="f8",
    recent_range="f8",  # with its season left in
    range_expected="?",
    was_rangeless="u1",
    rangeless_after=("f8", 2),  # a bar with a range, and one without
    rangeless_by_time=("f4", DAY // FINEST_SLOT),
    outlier="f8",  # the last bar's return, if it was one
    traded_time="i8",  # the local time of the last informative bar
    waited="i8",  # seconds without trading before that bar
    pause="i8",  # and those expected before the next
    closed_through="i8",  # the local time up to which flat bars would only fill that pause
    calendar=ewma.CALENDAR,
    height=ewma.SEASONAL_EWMA,
    change=ewma.SEASONAL_EWMA,
    volume=ewma.SEASONAL_EWMA,
)

LEVEL_SHARES = np.array([0.3, 0.25, 0.2, 0.15, 0.1])
# How far each seasonal factor of returns is weighted against that of heights, which is less noisy
# but blind to gaps: within a session, then at its opening.
_OWN_SEASON = np.array([[0.5, 0.2, 0.1, 0.1], [1.0, 0.2, 0.5, 0.3]])
_NAIVE_SPAN = 22
MEDIAN_SHARE = 0.9  # of the mean height
_RANGE_PER_RETURN = 1.7  # until the series has shown its own
_RANGELESS_BARS, _RANGELESS_DAYS = np.array([60.0, 15.0]), 10.0
_AUCTION = 0.5
_OUTLIER = 12.0  # baselines
_REBOUND = 0.2  # a bar that undoes all but this share of an outlier shows it to be a bad tick
_LARGEST_SCALED, _LARGEST_GAP = 30.0, 2.5
_LARGEST_MOVE = 50.0
_SHOCK_MARGIN, _SHOCK_PER_BODY, _SHOCK_KEPT = 1.5, 0.15, 0.88
_DRIFT_BARS, _DRIFT_ERRORS = 120, 5.0


@kernel
def scale_bar(state: Row, local_time: int, prices: Float64s, bar: Row) -> None:
    """Compare a bar with its baseline, and decide whether to learn from it."""
    bar.gap, bar.change = sane(prices[OPEN]), sane(prices[CLOSE])
    bar.low = sane(prices[LOW])
    bar.height = abs(sane(prices[HIGH] - prices[LOW]))
    bar.scaled_return, bar.scaled_gap, bar.scaled_height, bar.scaled_range = 0.0, 0.0, 1.0, 1.0
    bar.informative, bar.range_expected = True, state.range_expected
    bar.halted = bar.rebound = False
    if not state.bars:
        state.flag_return = state.flag_height = 1.0
        return
    size = _range(state, bar)
    # News that moves the price moves it within the bar too. A split is a gap and nothing else.
    largest = min(_LARGEST_GAP + size / state.return_scale, _LARGEST_SCALED)
    bar.scaled_return = clip(bar.change / state.return_scale, -largest, largest)
    bar.scaled_gap = clip(bar.gap / state.return_scale, -largest, largest)
    bar.scaled_range = min(size / state.range_scale, _LARGEST_SCALED)
    # Where no range is expected the scale is next to nothing, and there is no more to learn.
    if state.range_expected:
        bar.scaled_height = min(bar.height / state.height_scale, _LARGEST_SCALED)
    flat = bar.height == 0 and bar.change == 0 and not auction_due(state, state.calendar)
    bar.rebound = abs(bar.change + state.outlier) < _REBOUND * abs(state.outlier)
    bar.informative = not (flat or bar.rebound)
    closed = local_time <= state.closed_through
    bar.halted = flat_bars.observe(state.flats, state.bars, flat, closed)
    if bar.rebound:
        state.shock = 0.0
    if not flat:
        far_out = abs(bar.change) > _OUTLIER * state.return_scale
        state.outlier = bar.change if far_out and not bar.rebound else 0.0


@kernel
def update_baseline(state: Row, step: int, bar: Row) -> float:
    """Learn from an informative bar. Returns its range without its season."""
    count = state.change.count + 1
    state.naive_spread = _naive_mean(state.naive_spread, abs(bar.change), state.return_scale, count)
    state.naive_height = _naive_mean(state.naive_height, bar.height, state.range_scale, count)
    size = _range(state, bar) / state.flag_height
    if bar.scaled_range < _OUTLIER:
        state.recent_range += (size - state.recent_range) / min(count, _NAIVE_SPAN)
    _learn_drift(state, bar, count)
    season = return_season(state, state.calendar, state.pause > 0) * state.flag_return
    true_range = max(size * state.flag_height, bar.low + bar.height, -bar.low) / season
    variance.observe(state.variance, count, true_range, bar.change / season, state.shock)
    _learn_rangeless(state, step, bar.height == 0)
    season = ewma.season(state.height, state.calendar)
    shock = state.shock / state.height.levels[SLOW] if state.shock else 0.0
    ewma.observe(state.change, state.calendar, step, abs(bar.change) / state.flag_return, shock)
    adjusted = ewma.observe(state.height, state.calendar, step, size, shock)
    _learn_shock(state, size / season, abs(bar.change - bar.gap) / (season * state.flag_height))
    return adjusted


@kernel
def _learn_shock(state: Row, size: float, body: float) -> None:
    """The EWMAs cap each bar, so they would take weeks to follow a peg that breaks.

    A level far above the long-run one is believed at once if two of the last three ranges show
    it, or if the last bar traded that far from its open to its close. A split is only a gap and
    a bad high or low is only a wick, so neither does.
    """
    ranges = state.last_ranges
    ranges[2], ranges[1], ranges[0] = ranges[1], ranges[0], size
    median = clip(size, min(ranges[1], ranges[2]), max(ranges[1], ranges[2]))
    shown = max(median, _SHOCK_PER_BODY * body)
    levels = state.height.levels
    excess = shown - _SHOCK_MARGIN * (levels[SLOWEST] + levels[SLOW])
    state.shock = max(excess, _SHOCK_KEPT * state.shock)


@kernel
def _learn_drift(state: Row, bar: Row, count: int) -> None:
    largest = ewma.CAP * state.return_scale if count > ewma.SPANS[FAST] else _LARGEST_MOVE
    change, span = clip(bar.change, -largest, largest), min(count, _DRIFT_BARS)
    state.mean_change += (change - state.mean_change) / span
    state.mean_square += (change**2 - state.mean_square) / span


@kernel
def drift(state: Row) -> float:
    """The mean return of a bar that moves, if it is far beyond chance, as a cash fund's is."""
    noise = state.mean_square - state.mean_change**2
    bars = min(state.change.count, 2 * _DRIFT_BARS)
    enough = bars > _NAIVE_SPAN
    return enough * beyond_chance(state.mean_change, _DRIFT_ERRORS**2 * noise / max(bars, 1))


@kernel
def beyond_chance(estimate: float, chance_square: float) -> float:
    """Zero while the estimate's square is within `chance_square`, and soon all of it beyond."""
    square = estimate**2
    return estimate * (1 - (chance_square / square) ** 2) if square > chance_square else 0.0


@kernel
def set_scales(state: Row, bar: Row) -> None:
    """Heights measure volatility with far less noise than returns do, so they lead both scales."""
    usual, calendar = level(state, LEVEL_SHARES), state.calendar
    season = return_season(state, calendar, state.pause > 0)
    state.return_scale = usual * return_per_height(state) * season * state.flag_return
    season = ewma.season(state.height, calendar)
    state.range_scale = usual * MEDIAN_SHARE * season * state.flag_height
    # The median height falls as bars without a range grow likelier, to nothing at even odds.
    odds = 2 * (1 - state.flats.share) * (1 - max(0.0, _rangeless_chance(state))) - 1
    state.range_expected = odds > 0
    state.height_scale = state.range_scale * max(max(odds, 0.0) ** 0.3, 1e-4)
    bar.return_scale, bar.height_scale = state.return_scale, state.height_scale
    bar.range_scale = state.range_scale
    bar.naive_spread, bar.naive_height = state.naive_spread, state.naive_height
    bar.long_run_height = state.height.levels[SLOWEST]


@kernel
def level(state: Row, shares: Float64s) -> float:
    """A mix of the EWMAs of height, or the level that a shock has shown."""
    total = 0.0
    for k in range(ewma.SPAN_COUNT):
        total += shares[k] * state.height.levels[k]
    return float(max(total, state.shock))


@kernel
def return_per_height(state: Row) -> float:
    heights, changes = state.height.levels, state.change.levels
    return float(0.3 * changes[SLOW] / heights[SLOW] + 0.7 * changes[SLOWEST] / heights[SLOWEST])


@kernel
def auction_due(state: Row, calendar: Row) -> bool:
    """Whether a bar at this time of day usually has one price, unlike its neighbours."""
    return bool(state.rangeless_by_time[ewma.time_of_day(calendar)] > _AUCTION)


@kernel
def _range(state: Row, bar: Row) -> float:
    """The height; for a bar of one price, the height that usually goes with its return."""
    if not bar.height and auction_due(state, state.calendar):
        return float(state.range_scale / MEDIAN_SHARE)  # says nothing of volatility
    if bar.height or not bar.change:
        return float(bar.height)
    per_return = _RANGE_PER_RETURN
    if state.change.count > _NAIVE_SPAN:
        per_return = state.height.levels[SLOWEST] / state.change.levels[SLOWEST]
    return float(abs(bar.change) * clip(per_return, 1.0, 3.0))


@kernel
def _naive_mean(mean: float, size: float, baseline: float, count: int) -> float:
    """A running mean that leaves outliers out: a spoiled naive forecast would flatter ours."""
    if count > ewma.SPANS[FAST]:
        usual = max(mean, baseline)
        size = mean if size > _OUTLIER * usual else min(size, ewma.CAP * usual)
    return mean + (size - mean) / min(count, _NAIVE_SPAN)


@kernel
def _rangeless_chance(state: Row) -> float:
    """That the coming bar has one price: by whether the last had, and by the time of day."""
    by_time = state.rangeless_by_time[ewma.time_of_day(state.calendar)]
    return float(state.rangeless_after[state.was_rangeless] + by_time)


@kernel
def _learn_rangeless(state: Row, step: int, rangeless: bool) -> None:
    last, slot = state.was_rangeless, ewma.time_of_day(state.calendar)
    if step < DAY:
        rate = min(1.0, step / FINEST_SLOT) / _RANGELESS_DAYS
        state.rangeless_by_time[slot] += rate * (rangeless - _rangeless_chance(state))
    state.rangeless_after[last] += (rangeless - state.rangeless_after[last]) / _RANGELESS_BARS[last]
    state.was_rangeless = rangeless


@kernel
def return_season(state: Row, calendar: Row, pause_follows: bool) -> float:
    product, auction = 1.0, auction_due(state, calendar)
    for k in range(ewma.FACTORS):
        own = 1.0 if auction else _OWN_SEASON[int(pause_follows), k]
        by_returns = ewma.factor(state.change, calendar, k)
        product *= own * by_returns + (1 - own) * ewma.factor(state.height, calendar, k)
    return product


@kernel
def sane(move: float) -> float:
    """The log return, or zero if it is absurd or not finite."""
    return move if abs(move) < _LARGEST_MOVE else 0.0


@kernel
def log_ratio(above: float, below: float) -> float:
    """Twice the logarithm, which brings typical ratios to order one; 0 if either is unknown."""
    if above <= 0 or below <= 0:
        return 0.0
    return 2 * math.log(np.float32(clip(above / below, 0.05, 20.0)))
