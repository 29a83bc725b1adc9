"""Flat bars: thin trading, which the forecast allows for, or a halt, which it ignores.

Where most bars are flat, as with a coarse tick, a coming bar seldom moves and bands must be
narrower. A halt says nothing of the bars after it. The two differ in the length of their runs.
"""

from nextbar_models.compiled import Row, kernel, struct

FLAT_BARS = struct(
    run="i8",  # how many in a row there have been, closures aside
    share="f8",  # of recent bars, halts aside
    longest_runs=("f8", 2),  # the two longest, which fade as bars move
)

_SHARE_BARS, _PRIOR_BARS = 150, 20
_RUN_KEPT, _LONGER = 0.99, 4.0


@kernel
def observe(state: Row, bars: int, flat: bool, closed: bool) -> bool:
    """Count a bar, and tell whether it is part of a halt or fills a closure of the market."""
    longest = state.longest_runs
    if flat:
        state.run += not closed
    else:
        longest[1] = _RUN_KEPT * max(longest[1], min(longest[0], state.run))
        longest[0] = _RUN_KEPT * max(longest[0], state.run)
        state.run = 0
    # Runs like two recent ones are this market's habit, however long they are.
    halted = flat and (closed or (is_long(state, state.run) and state.run > _LONGER * longest[1]))
    if not halted:
        state.share += (flat - state.share) / min(bars + _PRIOR_BARS, _SHARE_BARS)
    return bool(halted)


@kernel
def is_long(state: Row, run: int) -> bool:
    """Whether so many in a row are beyond chance: 2 if few bars are flat, and 26 if half are."""
    odds = state.share / (1 - state.share)
    return bool(run > (1 + 4 * odds) ** 2)
