"""Whether a new nightly model takes over, judged at every horizon on bars that it has not seen."""

import math
from dataclasses import dataclass

import numpy as np

from nextbar_models.compiled import Float32s, Integers, Row, Rows, kernel, struct
from nextbar_models.forecast.ensemble import HELD_OUT_BARS, Challenger

_KEPT_BARS = HELD_OUT_BARS + 120  # a takeover may come this long after the training's last bar
LOSS_SPACING = 4
"""A horizon's losses are kept for about one bar in so many."""


def _ring(size: int) -> np.dtype[np.void]:
    return struct(count="i8", minute=("i4", size), loss=("f4", size))


LOSSES, HORIZON_LOSSES = _ring(_KEPT_BARS), _ring(_KEPT_BARS // LOSS_SPACING)
"""Ring buffers of the serving model's latest losses, by the time of the outcome's last bar."""

_FEWEST_COMPARED = 30
# Clearly worse is worse by a margin, and surely so. The margin allows for what the challenger
# lacks when it is measured: the other members, the newest bars and its last epochs.
_MARGIN, _STANDARD_ERRORS = 0.03, 2.0


@dataclass(frozen=True)
class Decision:
    """Whether a challenger takes over, judged on bars that neither model had learned from."""

    promoted: bool
    reason: str
    """`not_finite`, `clearly_worse`, `no_comparison`, `better` or `not_clearly_worse`."""
    bars: int
    """How many bars both models forecast."""
    challenger_loss: float | None
    """Of the next bar's close and height, as is the champion's."""
    champion_loss: float | None


@kernel
def record_loss(ring: Row, time: int, loss: float) -> None:
    slot = ring.count % len(ring.loss)
    ring.minute[slot], ring.loss[slot] = time // 60, loss
    ring.count += 1


def decide(ring: Row, horizon_rings: Rows, challenger: Challenger) -> Decision:
    if not (challenger.ensemble.finite and np.isfinite(challenger.held_out_losses).all()):
        return Decision(False, "not_finite", 0, None, None)
    times, horizons = challenger.held_out_time, challenger.ensemble.config.horizons
    new, old = _paired(times, challenger.held_out_losses, ring)
    if len(new) < _FEWEST_COMPARED:
        return Decision(True, "no_comparison", len(new), None, None)
    figures = (len(new), float(new.mean()), float(old.mean()))
    each = zip(horizons, challenger.horizon_losses.T, horizon_rings, strict=True)
    if _clearly_worse(new, old, 1, len(new)) or any(
        _clearly_worse(*_paired(times, losses, kept), horizon, len(new))
        for horizon, losses, kept in each
    ):
        return Decision(False, "clearly_worse", *figures)
    return Decision(True, "better" if new.mean() < old.mean() else "not_clearly_worse", *figures)


def _paired(times: Integers, losses: Float32s, ring: Row) -> tuple[Float32s, Float32s]:
    """The challenger's and the champion's losses, on the outcomes that both have."""
    known = ~np.isnan(losses)
    _, theirs, ours = np.intersect1d(
        times[known] // 60, ring["minute"][: ring["count"]], return_indices=True
    )
    return losses[known][theirs], ring["loss"][ours]


def _clearly_worse(new: Float32s, old: Float32s, horizon: int, bars: int) -> bool:
    """Outcomes of N bars overlap, so they count for less, and chance earns a wider margin."""
    if not len(new):
        return False
    excess = new - old - _MARGIN * math.sqrt(horizon) * np.abs(old)
    independent = max(1, min(len(new), bars / horizon))
    return bool(excess.mean() > _STANDARD_ERRORS * excess.std() / math.sqrt(independent))
