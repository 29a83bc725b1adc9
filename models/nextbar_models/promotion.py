"""Whether a challenger takes over, judged on bars that neither model had learned from."""

import math
from dataclasses import dataclass

import numpy as np

from nextbar_models.compiled import Row, kernel
from nextbar_models.nightly import HELD_OUT_BARS, Challenger

_KEPT_BARS = HELD_OUT_BARS + 120  # a takeover may come this long after the training's last bar

LOSSES = np.dtype(
    [("count", "i8"), ("minute", "i4", _KEPT_BARS), ("loss", "f4", _KEPT_BARS)], align=True
)
"""A ring of the serving model's latest losses."""

_FEWEST_BARS = 30
# Clearly worse is worse by a margin, and surely so. The margin allows for what the challenger
# lacks when it is measured: the other members, the newest bars and its last epochs.
_MARGIN, _STANDARD_ERRORS = 0.03, 2.0


@dataclass(frozen=True)
class Decision:
    promoted: bool
    reason: str
    """`not_finite`, `clearly_worse`, `no_comparison`, `better` or `not_clearly_worse`."""
    bars: int
    """How many bars both models forecast."""
    challenger_loss: float | None
    champion_loss: float | None


@kernel
def note_loss(ring: Row, time: int, loss: float) -> None:
    ring.minute[ring.count % _KEPT_BARS] = time // 60
    ring.loss[ring.count % _KEPT_BARS] = loss
    ring.count += 1


def decide(ring: Row, challenger: Challenger) -> Decision:
    if not (challenger.ensemble.finite and np.isfinite(challenger.held_out_losses).all()):
        return Decision(False, "not_finite", 0, None, None)
    _, theirs, ours = np.intersect1d(
        challenger.held_out_time // 60, ring["minute"][: ring["count"]], return_indices=True
    )
    if len(ours) < _FEWEST_BARS:
        return Decision(True, "no_comparison", len(ours), None, None)
    new, old = challenger.held_out_losses[theirs], ring["loss"][ours]
    figures = (len(ours), float(new.mean()), float(old.mean()))
    excess = new - (1 + _MARGIN) * old
    if excess.mean() > _STANDARD_ERRORS * excess.std() / math.sqrt(len(excess)):
        return Decision(False, "clearly_worse", *figures)
    return Decision(True, "better" if new.mean() < old.mean() else "not_clearly_worse", *figures)
