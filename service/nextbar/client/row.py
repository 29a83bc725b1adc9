"""The forecast row, typed."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, Literal, Self

TIMES = ("bar_time", "target_time", "expires_at", "issued_at")


@dataclass(frozen=True)
class Row:
    """Times are in UTC; returns and heights are natural logarithms."""

    symbol: str
    timeframe: str
    bar_time: datetime
    target_time: datetime
    expires_at: datetime
    issued_at: datetime
    close: float
    expected_return: float
    expected_close: float
    q05: float
    q10: float
    q25: float
    q50: float
    q75: float
    q90: float
    q95: float
    p_up: float
    expected_height: float
    signal: Literal[-1, 0, 1]
    reason: str
    return_feasible: bool
    height_feasible: bool
    model: str | None
    origin: Literal["live", "late", "replay"]
    status: Literal["ok", "expired"]

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        """Fields that a newer service adds are left out."""
        known = {field.name: values[field.name] for field in fields(cls)}
        known |= {name: datetime.fromisoformat(values[name]) for name in TIMES}
        return cls(**known)


HISTORY_FIELDS = [field.name for field in fields(Row) if field.name != "status"]
NUMBERS = [field.name for field in fields(Row) if field.type is float]
