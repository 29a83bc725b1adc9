"""The forecast row, typed."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from nextbar.schema import FIELDS, TIMES, GenericForecast, Status

HISTORY_FIELDS = ["symbol", "timeframe", *FIELDS]
NUMBERS = [name for name, field in FIELDS.items() if field.kind is float]


@dataclass
class _Series:
    """The fields that come first in a row."""

    symbol: str
    timeframe: str


@dataclass(unsafe_hash=True)
class Row(GenericForecast[datetime], _Series):
    """One forecast. Times are in UTC; returns and heights are natural logarithms."""

    status: Status

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        """Fields that a newer service adds are left out."""
        known = {name: values[name] for name in (*HISTORY_FIELDS, "status")}
        known |= {name: datetime.fromisoformat(values[name]) for name in TIMES}
        return cls(**known)
