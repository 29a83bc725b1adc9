"""A user's flags, such as "earnings come with the next bar", as factors of the baseline.

A network needs years to learn from a flag that is raised four times a year. A mean needs a few
bars, so a flag is learned as a season is: by how large the bars after it were, against the rest.
"""

import math

from nextbar_models.compiled import Row, Rows, kernel, struct
from nextbar_models.features.baseline import beyond_chance

SIZES = struct(bars="f8", move="f8", height="f8")
"""The mean size of some bars, in units of the baseline without flags."""
FLAG = struct(raised="?", sizes=SIZES)

_RARE, _STEADY = 0.2, 0.6
_MEMORY_BARS = 250
_LARGEST_SIZE = 30.0
_CHANCE_SQUARE = 1.2  # a bar's log size varies by about 0.5, so this is over two standard errors


@kernel
def is_raised(bars: int, equal: int, unchanged: int) -> bool:
    """Whether a value is rare, in a feature that mostly repeats its last value or is blank."""
    return equal < _RARE * bars and unchanged > _STEADY * bars


@kernel
def learn(features: Rows, unflagged: Row, baseline: Row, bar: Row) -> None:
    """Add the bar that has closed to the flags that announced it, or else to `unflagged`."""
    # Half a bar's height is about its usual return from the open, with far less noise.
    spread = math.hypot(bar.gap, bar.height / 2)
    move = min(spread * baseline.flag_return / baseline.return_scale, _LARGEST_SIZE)
    height = bar.scaled_range * baseline.flag_height
    announced = False
    for k in range(len(features)):
        if features[k].flag.raised:
            announced = True
            _add(features[k].flag.sizes, move, height)
    if not announced:
        _add(unflagged, move, height)


@kernel
def set_factors(features: Rows, unflagged: Row, baseline: Row) -> None:
    """Of several raised flags the strongest counts, since they may announce the same event."""
    move = height = 0.0
    for k in range(len(features)):
        flag = features[k].flag
        if flag.raised and flag.sizes.move * flag.sizes.height * unflagged.move > 0:
            chance = _CHANCE_SQUARE / flag.sizes.bars
            found = beyond_chance(math.log(flag.sizes.move / unflagged.move), chance)
            if abs(found) > abs(move):
                move = found
                height = beyond_chance(math.log(flag.sizes.height / unflagged.height), chance)
    baseline.flag_return, baseline.flag_height = math.exp(move), math.exp(height)


@kernel
def _add(sizes: Row, move: float, height: float) -> None:
    sizes.bars = min(sizes.bars + 1, _MEMORY_BARS)
    sizes.move += (move - sizes.move) / sizes.bars
    sizes.height += (height - sizes.height) / sizes.bars
