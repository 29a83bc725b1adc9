"""The columns of a user's own features, each scaled by its rank among its own recent values.

A rank needs no unit and has no outliers. A constant reads as zero, a rare flag as zero until it is
raised, and a level that trends is told by its changes. A missing value reads as zero throughout.
"""

import math

import numpy as np

from nextbar_models.compiled import Float64s, Row, Rows, kernel, struct
from nextbar_models.features.flags import FLAG, is_raised

RANKED_BARS = 250

FEATURE_STATE = struct(bars="i8", values=("f8", RANKED_BARS), flag=FLAG)
# `presence` is zero for a feature that is always given. It tells a flag that is blank when off.
FEATURE_COLUMNS = np.dtype([("level", "f4"), ("size", "f4"), ("change", "f4"), ("presence", "f4")])

_LEVEL_GAIN, _CHANGE_GAIN = 1.0, 0.5
# Added for a feature that keeps repeating its value. Few bars teach what a flag means, and weight
# decay would hold a small column back.
_FLAG_GAIN = 2.0


@kernel
def write_features(states: Rows, values: Float64s, rows: Rows) -> None:
    for k in range(len(values)):
        state, row, value = states[k], rows[k], values[k]
        row.level = row.size = row.change = row.presence = 0
        state.flag.raised = False
        if math.isfinite(value):
            _write_ranks(state, value, row)
        state.values[state.bars % RANKED_BARS] = value if math.isfinite(value) else np.nan
        state.bars += 1


@kernel
def _write_ranks(state: Row, value: float, row: Row) -> None:
    """Compare the value with the known ones before it, and its change with their changes."""
    count = min(state.bars, RANKED_BARS)
    known, equal, level, last = 0, 0, 0, np.nan
    for bar in range(state.bars - count, state.bars):
        past = state.values[bar % RANKED_BARS]
        if not math.isnan(past):
            known, level, last = known + 1, level + _order(value, past), past
            equal += value == past
    change, repeats, before = 0, 0, np.nan
    for bar in range(state.bars - count, state.bars):
        past = state.values[bar % RANKED_BARS]
        if not math.isnan(past):
            repeats += past == before
            change, before = change + _order(value - last, past - before), past
    state.flag.raised = is_raised(count, equal, repeats + count - known)
    row.level = (_LEVEL_GAIN + _FLAG_GAIN * repeats / max(known, 1)) * _score(level, known)
    row.size = abs(row.level)
    row.change = _CHANGE_GAIN * _score(change, known)
    row.presence = (_LEVEL_GAIN + _FLAG_GAIN) * _score(count - known, count)


@kernel
def _order(value: float, other: float) -> int:
    """1 if the value is the greater, -1 if the lesser, and 0 for a tie or a NaN."""
    return int(value > other) - int(value < other)


@kernel
def _score(lead: int, count: int) -> float:
    """Half the log-odds of a rank: near a standard normal score, and never beyond ±3.2."""
    return math.atanh(lead / (count + 1))
