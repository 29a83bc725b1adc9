"""Baseline volatility of the next N bars taken together, in log units.

    scale = a mix of EWMAs of height · √(Σ of the coming bars' squared seasonal factors)

The longer the horizon, the more the mix leans on the slow EWMAs, since a burst of volatility
fades. Which bars are coming is told by the market's calendar, or else by the learned pauses.
"""

import math

import numpy as np
from numpy.typing import NDArray

from nextbar_models.compiled import Row, Rows, kernel, struct
from nextbar_models.features import baseline, variance
from nextbar_models.features import seasonal_ewma as ewma
from nextbar_models.features import session_gaps as gaps

HORIZON_SCALES = struct(
    drift="f8",  # of each bar
    return_scale="f8",  # the usual absolute return over the N bars, without their drift
    height_scale="f8",  # and their usual range
    volatility="f8",  # the root of their expected summed squared returns
    bar_scale="f8",  # the usual absolute return of one that moves, flags aside
    pause_seconds="i8",  # all that are expected before the last of them opens
)

_MIX = struct(bars="i8", shares=("f8", ewma.SPAN_COUNT))
# An EWMA of this many times the horizon keeps half its share. Bursts within a day fade sooner.
_INTRADAY_FADING, _DAILY_FADING = 1.0, 0.12
_ROOT_MEAN_SQUARE = 1.4  # of returns whose mean absolute value is 1
_LEAST_NOISE = 0.01  # as a share of the mean squared return


def level_mixes(horizons: tuple[int, ...], step: int) -> Rows:
    """Each horizon's number of bars, and the share of each EWMA in its level."""
    mixes = np.zeros(len(horizons), _MIX)
    mixes["bars"] = horizons
    later_bars = np.array(horizons)[:, None] - 1
    fading = _INTRADAY_FADING if step < gaps.DAY else _DAILY_FADING
    shares = baseline.LEVEL_SHARES * ewma.SPANS / (ewma.SPANS + fading * later_bars)
    mixes["shares"] = shares / shares.sum(axis=1, keepdims=True)
    return mixes


@kernel
def pause_after(
    pauses: NDArray[np.uint16],
    step: int,
    now: int,
    upcoming: NDArray[np.int32],
    ahead: int | np.int64,
    at: int,
) -> int:
    """Seconds without bars after the one that opens at `at`, `ahead` bars from `now`."""
    if ahead < len(upcoming):
        return int(max(0, now + upcoming[ahead] - at - step))
    return gaps.usual_pause(pauses, step, at)


@kernel
def set_horizon_scales(
    state: Row,
    calendar: Row,
    pauses: NDArray[np.uint16],
    closures: NDArray[np.uint16],
    step: int,
    upcoming: NDArray[np.int32],
    mixes: Rows,
    scales: Rows,
) -> None:
    """Walk the coming bars. `state` is a BASELINE with its scales set; `calendar` is scratch."""
    per_height = baseline.return_per_height(state)
    next_level = baseline.level(state, baseline.LEVEL_SHARES)
    returns = (state.return_scale / next_level) ** 2
    by_flag = returns * (1 - 1 / state.flag_return**2)
    heights = (state.height_scale / next_level) ** 2
    moving, drift = 1 - state.flats.share, baseline.drift(state)
    noise_share = math.sqrt(max(1 - drift**2 / state.mean_square, _LEAST_NOISE)) if drift else 1.0
    now = at = state.local_time
    paused = pause = pause_after(pauses, step, now, upcoming, np.int64(0), at)
    ahead = np.int64(1)
    for h in range(len(mixes)):
        while ahead < mixes[h].bars:
            at = now + upcoming[ahead - 1] if ahead <= len(upcoming) else at + step + pause
            pause = pause_after(pauses, step, now, upcoming, ahead, at)
            reopens = pause > 0 or gaps.usual_break(pauses, closures, step, at) > 0
            ewma.advance_calendar(calendar, step, at, reopens)
            change = per_height * baseline.return_season(state, calendar, reopens)
            height = baseline.MEDIAN_SHARE * ewma.season(state.height, calendar)
            returns += change**2
            heights += moving * height**2
            paused += pause
            ahead += 1
        level = baseline.level(state, mixes[h].shares[:])
        scales[h].drift = moving * drift
        scales[h].return_scale = noise_share * level * math.sqrt(moving * returns)
        scales[h].height_scale = level * math.sqrt(heights)
        root = _ROOT_MEAN_SQUARE * level
        if step >= gaps.DAY:
            root = (
                variance.root_mean_square(state.variance, mixes[h].bars, state.shock) / per_height
            )
        scales[h].volatility = root * math.sqrt(moving * returns)
        scales[h].bar_scale = level * math.sqrt((returns - by_flag) / mixes[h].bars)
        scales[h].pause_seconds = paused
