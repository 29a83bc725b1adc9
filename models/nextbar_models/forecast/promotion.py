"""Whether a new nightly model takes over, judged at every horizon on bars that it has not seen."""

import math
from dataclasses import dataclass

import numpy as np

from nextbar_models.compiled import Float32s, Row, kernel, struct
from nextbar_models.config import LADDER
from nextbar_models.forecast.ensemble import HELD_OUT_BARS, Challenger

_KEPT_BARS = HELD_OUT_BARS + 120  # a takeover may come this long after the training's last bar
LOSSES = struct(count="i8", minute=("i4", _KEPT_BARS), loss=("f4", (_KEPT_BARS, len(LADDER))))
"""A ring buffer of the serving model's latest losses, by the time of the outcome's last bar."""

_FEWEST_COMPARED = 30
# Clearly worse is worse by a margin, and surely so. The margin allows for what the challenger
# lacks when it is measured: the other members, the newest bars and its last epochs.
_MARGIN, _STANDARD_ERRORS = 0.005, 2.0


@dataclass(frozen=True)
class Decision:
    """Whether a challenger takes over, judged on bars that neither model had learned from."""

    promoted: bool
    reason: str
    """`not_finite`, `clearly_worse`, `no_comparison`, `better` or `not_clearly_worse`."""
    bars: int
    """How many bars both models forecast."""
    challenger_loss: float | None
    """Of the next bar, as is the champion's."""
    champion_loss: float | None


@kernel
def add_bar(ring: Row, time: int) -> None:
    slot = ring.count % _KEPT_BARS
    ring.minute[slot] = time // 60
    for rung in range(len(LADDER)):
        ring.loss[slot, rung] = np.nan
    ring.count += 1


@kernel
def record_loss(ring: Row, rung: int, loss: float) -> None:
    """Of an outcome that ends with the bar that was added last."""
    ring.loss[(ring.count - 1) % _KEPT_BARS, rung] = loss


def decide(ring: Row, challenger: Challenger) -> Decision:
    if not (challenger.ensemble.finite and np.isfinite(challenger.held_out_losses[:, 0]).all()):
        return Decision(False, "not_finite", 0, None, None)
    _, theirs, ours = np.intersect1d(
        challenger.held_out_time // 60, ring["minute"][: ring["count"]], return_indices=True
    )
    losses = np.stack([challenger.held_out_losses[theirs], ring["loss"][ours]])
    paired = [each[~np.isnan(each).any(axis=1)].T for each in losses.T]
    new, old = paired[0]
    if len(new) < _FEWEST_COMPARED:
        return Decision(True, "no_comparison", len(new), None, None)
    figures = (len(new), float(new.mean()), float(old.mean()))
    if any(_clearly_worse(pair, bars, len(new)) for pair, bars in zip(paired, LADDER, strict=True)):
        return Decision(False, "clearly_worse", *figures)
    return Decision(True, "better" if new.mean() < old.mean() else "not_clearly_worse", *figures)


def _clearly_worse(losses: Float32s, horizon: int, bars: int) -> bool:
    """Outcomes of N bars overlap, so they count for less, and chance earns a wider margin."""
    new, old = losses
    if not len(new):
        return False
    excess = new - old - _MARGIN * math.sqrt(horizon) * np.abs(old)
    independent = max(1, min(len(new), bars / horizon))
    return bool(excess.mean() > _STANDARD_ERRORS * excess.std() / math.sqrt(independent))
