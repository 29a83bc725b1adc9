"""The forecast row, typed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

from nextbar.client.risk import RiskMethods
from nextbar.errors import NextbarError
from nextbar.schema import FIELDS, TIMES, GenericForecast, Status

if TYPE_CHECKING:
    from nextbar.client.levels import Float64s

HISTORY_FIELDS = ["symbol", "timeframe", *FIELDS]
NUMBERS = [name for name, field in FIELDS.items() if field.kind is float]


@dataclass
class _Series:
    """The fields that come first in a row."""

    symbol: str
    timeframe: str


@dataclass(unsafe_hash=True)
class Row(GenericForecast[datetime], _Series, RiskMethods[float]):
    """One forecast. Times are in UTC; returns and heights are natural logarithms.

    Its stops, targets and sizes raise an error if it came expired or lacks their fields.
    """

    status: Status

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        """Fields that a newer service adds are left out."""
        known = {name: values[name] for name in (*HISTORY_FIELDS, "status")}
        known |= {name: datetime.fromisoformat(values[name]) for name in TIMES}
        return cls(**known)

    def _column(self, name: str) -> "Float64s":
        import numpy as np

        if self.status != "ok":
            raise NextbarError(f"{self._name} has expired; wait for a newer one")
        if (value := getattr(self, name)) is None:
            raise NextbarError(f"{self._name} has no {name}, since an older nextbar issued it")
        return np.array([value], float)

    def _result(self, values: "Float64s") -> float:
        if math.isnan(result := float(values.item())):
            raise NextbarError(
                f"{self._name} has no answer: it expects no such move, or the price given is NaN"
            )
        return result

    @property
    def _name(self) -> str:
        return f"the forecast of {self.symbol} {self.timeframe} at {self.bar_time:%Y-%m-%d %H:%M}"
