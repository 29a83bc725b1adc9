"""What a run of bars did, taken together: the targets of a horizon, in training and online."""

import numpy as np

from nextbar_models.compiled import Float32s, Integers, Row, Rows, clip, kernel, struct

OUTCOME = struct(
    bars="i4",
    flat_bars="i4",
    bad_tick="?",
    # In log units, from the close before the first bar.
    close="f8",
    low="f8",
    high="f8",
    squares="f8",
)

CLOSE, LOW, HIGH, HEIGHT, SQUARES, HEIGHT_SCALE, WEIGHT = range(7)
TARGETS = 7
"""A horizon's targets, in units of its return scale. WEIGHT is 0 if they are not to be learned."""

_LARGEST_SCALED = 30.0


@kernel
def start(outcome: Row) -> None:
    outcome.bars = outcome.flat_bars = 0
    outcome.bad_tick = False
    outcome.close = outcome.squares = 0.0
    outcome.low, outcome.high = np.inf, -np.inf


@kernel
def extend(outcome: Row, bar: Row) -> None:
    """Add a SCALED_BAR that has closed."""
    outcome.bars += 1
    outcome.low = min(outcome.low, outcome.close + bar.low)
    outcome.high = max(outcome.high, outcome.close + bar.low + bar.height)
    outcome.close += bar.change
    outcome.squares += bar.change**2
    if not bar.informative:
        outcome.flat_bars += bar.change == 0
        outcome.bad_tick |= bar.change != 0


@kernel
def write_targets(outcome: Row, scales: Row, targets: Float32s) -> None:
    """A run that holds the end of a bad tick, or is mostly a halt, gets no weight."""
    unit, most = scales.return_scale, _LARGEST_SCALED
    targets[CLOSE] = clip(outcome.close / unit, -most, most)
    targets[LOW] = clip(outcome.low / unit, -most, most)
    targets[HIGH] = clip(outcome.high / unit, -most, most)
    targets[HEIGHT] = min((outcome.high - outcome.low) / unit, most)
    targets[SQUARES] = min(outcome.squares / unit**2, most**2)
    targets[HEIGHT_SCALE] = min(scales.height_scale / unit, most)
    targets[WEIGHT] = not outcome.bad_tick and 2 * outcome.flat_bars <= outcome.bars


def horizon_targets(horizons: tuple[int, ...], bars: Rows, scales: Rows) -> Float32s:
    """[n, horizons, TARGETS] for the bars after each; zeros where the last has not closed."""
    targets = np.zeros((len(bars), len(horizons), TARGETS), np.float32)
    _find_targets(np.array(horizons), bars, scales, np.zeros(1, OUTCOME), targets)
    return targets


@kernel
def _find_targets(
    horizons: Integers, bars: Rows, scales: Rows, scratch: Rows, targets: Float32s
) -> None:
    outcome = scratch[0]
    for n in range(len(bars)):
        start(outcome)
        for h in range(len(horizons)):
            if n + horizons[h] < len(bars):
                while outcome.bars < horizons[h]:
                    extend(outcome, bars[n + 1 + outcome.bars])
                write_targets(outcome, scales[n, h], targets[n, h])
