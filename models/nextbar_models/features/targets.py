"""What a run of bars did, taken together: the targets of a horizon, in training and online."""

import numpy as np

from nextbar_models.compiled import Float32s, Integers, Row, Rows, clip, kernel, struct

RUN = struct(
    bars="i4",
    halted_bars="i4",
    bad_tick="?",
    # In log units and without the drift, from the close before the first bar.
    close="f8",
    low="f8",
    high="f8",
    squares="f8",
)

CLOSE, LOW, HIGH, HEIGHT, SQUARES, HEIGHT_SCALE, WEIGHT = range(7)
TARGETS = 7
"""A horizon's targets. SQUARES is in units of its squared baseline volatility, and the others in
units of its return scale. WEIGHT is 0 if they are not to be learned."""

_LARGEST_SCALED = 30.0


@kernel
def start(run: Row) -> None:
    run.bars = run.halted_bars = 0
    run.bad_tick = False
    run.close = run.squares = 0.0
    run.low, run.high = np.inf, -np.inf


@kernel
def extend(run: Row, bar: Row, drift: float) -> None:
    """Add a SCALED_BAR that has closed."""
    run.bars += 1
    run.close -= drift
    run.low = min(run.low, run.close + bar.low)
    run.high = max(run.high, run.close + bar.low + bar.height)
    run.close += bar.change
    run.squares += bar.change**2
    run.halted_bars += bar.halted
    run.bad_tick |= bar.rebound


@kernel
def write_targets(run: Row, scales: Row, targets: Float32s) -> None:
    """A run that holds the end of a bad tick, or is mostly a halt, gets no weight."""
    unit, most = scales.return_scale, _LARGEST_SCALED
    targets[CLOSE] = clip(run.close / unit, -most, most)
    targets[LOW] = clip(run.low / unit, -most, most)
    targets[HIGH] = clip(run.high / unit, -most, most)
    targets[HEIGHT] = min((run.high - run.low) / unit, most)
    targets[SQUARES] = min(run.squares / scales.volatility**2, most**2)
    targets[HEIGHT_SCALE] = min(scales.height_scale / unit, most)
    targets[WEIGHT] = not run.bad_tick and 2 * run.halted_bars <= run.bars


def horizon_targets(horizons: tuple[int, ...], bars: Rows, scales: Rows) -> Float32s:
    """[n, horizons, TARGETS] for the bars after each; zeros where the last has not closed."""
    targets = np.zeros((len(bars), len(horizons), TARGETS), np.float32)
    _find_targets(np.array(horizons), bars, scales, np.zeros(1, RUN), targets)
    return targets


@kernel
def _find_targets(
    horizons: Integers, bars: Rows, scales: Rows, scratch: Rows, targets: Float32s
) -> None:
    run = scratch[0]
    for n in range(len(bars)):
        start(run)
        for h in range(len(horizons)):
            if n + horizons[h] < len(bars):
                while run.bars < horizons[h]:
                    extend(run, bars[n + 1 + run.bars], scales[n, h].drift)
                write_targets(run, scales[n, h], targets[n, h])
