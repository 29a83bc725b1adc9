"""Turns closed bars into forecasts: the same way live, when rebuilding, and in replay."""

from nextbar.engine.advance import Step, advance
from nextbar.engine.inputs import log_returns_of
from nextbar.engine.reader import BarReader, PendingBars
from nextbar.engine.retraining import parallel_training
from nextbar.engine.schedule import Schedule, Training
from nextbar.engine.series import Series
from nextbar.engine.state import State

__all__ = [
    "BarReader",
    "PendingBars",
    "Schedule",
    "Series",
    "State",
    "Step",
    "Training",
    "advance",
    "log_returns_of",
    "parallel_training",
]
