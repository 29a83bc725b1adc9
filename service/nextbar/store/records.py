"""What goes into the store and comes out of it."""

import io
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nextbar.bars import Feed
from nextbar.ingest.update import BarUpdate
from nextbar.schema import Forecast


class Checksummed(bytes):
    """Bytes behind their checksum: damaged weights would otherwise still give numbers."""

    @classmethod
    def of(cls, content: bytes) -> Self:
        return cls(zlib.crc32(content).to_bytes(4) + content)

    def open(self) -> bytes:
        content = self[4:]
        if zlib.crc32(content).to_bytes(4) != self[:4]:
            raise ValueError("its checksum is wrong")
        return content


class Checkpoint(NamedTuple):
    """A series' online state. When written, no weights means that the stored ones stand."""

    cursor: str
    forecaster: Checksummed
    record: Checksummed
    weights: Checksummed | None

    @classmethod
    def of(
        cls, cursor: str, forecaster: bytes, record: bytes, weights: NDArray[np.float32] | None
    ) -> Self:
        packed = None
        if weights is not None:
            np.save(file := io.BytesIO(), weights, allow_pickle=False)
            packed = Checksummed.of(file.getvalue())
        return cls(cursor, Checksummed.of(forecaster), Checksummed.of(record), packed)

    def open_weights(self) -> NDArray[np.float32]:
        if self.weights is None:
            raise ValueError("its weights are missing")
        weights: NDArray[np.float32] = np.load(io.BytesIO(self.weights.open()), allow_pickle=False)
        return weights


class Promotion(NamedTuple):
    """The decision on one challenger, taken at `bar_time`, with the figures behind it."""

    bar_time: int
    model: str
    members: int
    promoted: bool
    reason: str
    bars: int
    challenger_loss: float | None
    champion_loss: float | None


@dataclass(frozen=True)
class WriteBatch:
    """Bars and all that follows from them, to be stored together or not at all."""

    update: BarUpdate
    checkpoint: Checkpoint | None = None
    forecasts: Sequence[Forecast] = ()
    promotions: Sequence[Promotion] = ()
    backfill: Sequence[Forecast] = ()
    """Rows for history, which are no news for the stream."""


class Event(NamedTuple):
    """A forecast with its place in the stream. Numbers only ever grow."""

    number: int
    feed: Feed
    forecast: Forecast
