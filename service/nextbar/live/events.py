"""What can happen to a live series. `LiveSeries.handle` takes each of these."""

from typing import NamedTuple

from nextbar.engine import BarReader, Series, State
from nextbar.ingest.update import BarUpdate
from nextbar.store.records import WriteBatch


class Opened(NamedTuple):
    """The series is to be read from the store: at its start, or after a commit has failed."""


class BarsCame(NamedTuple):
    """An update of the series or of an input is about to be stored. `reader` already shows it."""

    update: BarUpdate
    reader: BarReader


class Committed(NamedTuple):
    """A batch of the series has been stored, with a new state if it has learned."""

    batch: WriteBatch
    state: State | None


class SettingsChanged(NamedTuple):
    """The series' settings or its market hours may have been edited."""

    configured: Series


class Pruned(NamedTuple):
    """Old rows and bars have been deleted."""


class NightCame(NamedTuple):
    """A worker is free for the rebuild that was due tonight."""


class JobQueued(NamedTuple):
    """A background job is to bring the series up to its stored bars."""


class RebuildBegan(NamedTuple):
    """The job is about to read the bars from the first on."""


class RebuildEnded(NamedTuple):
    """The job has reached the last bar that was served, and is about to commit its state."""


class JobEnded(NamedTuple):
    """The job has finished, failed or been called off."""


class Failed(NamedTuple):
    """The engine has raised an error."""

    error: Exception


class Unfollowed(NamedTuple):
    """The series has left the watchlist, or the service is stopping."""


SeriesEvent = (
    Opened
    | BarsCame
    | Committed
    | SettingsChanged
    | Pruned
    | NightCame
    | JobQueued
    | RebuildBegan
    | RebuildEnded
    | JobEnded
    | Failed
    | Unfollowed
)
