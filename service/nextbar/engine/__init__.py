"""Turns closed bars into forecasts: the same way live, when catching up, and in replay."""

from nextbar.engine.past import BarReader, PendingBars, moves_of
from nextbar.engine.schedule import Schedule, Training
from nextbar.engine.series import Series
from nextbar.engine.state import State
from nextbar.engine.trainer import Trainer
from nextbar.engine.walk import Step, advance, nightly_training, relearn

__all__ = [
    "BarReader",
    "PendingBars",
    "Schedule",
    "Series",
    "State",
    "Step",
    "Trainer",
    "Training",
    "advance",
    "moves_of",
    "nightly_training",
    "relearn",
]
