"""Stops, targets and position sizes, for one row or a table. numpy is imported on first use."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import TYPE_CHECKING, Generic, Literal, TypeVar

from nextbar.errors import NextbarError
from nextbar.schema import QUANTILE_FIELDS

if TYPE_CHECKING:
    import pandas as pd

    from nextbar.client.levels import Float64s

Result = TypeVar("Result")
Side = Literal["long", "short", 1, -1]

_SIDES = {"long": 1, "short": -1, 1: 1, -1: -1}
_EXTREMES = {"high": 1, "low": -1}
# Upwards and downwards, from the level nearest to the close.
_LEVEL_FIELDS = {1: QUANTILE_FIELDS["high_quantiles"], -1: QUANTILE_FIELDS["low_quantiles"][::-1]}
_TRAILING_AGAINST, _TRAILING_TOWARDS = 0.75, 0.2  # fitted on the corpus


class RiskMethods(ABC, Generic[Result]):
    """The methods that `Row` and `Risk` share. Each is for a trade held over the horizon."""

    def stop_price(self, probability: float, side: Side = "long") -> Result:
        """The price against the trade that is touched with this probability.

        Outside 1% to 50% it is extrapolated.
        """
        return self._price(probability, -_sign(side))

    def target_price(self, probability: float, side: Side = "long") -> Result:
        """The price in the trade's favour that is touched with this probability, stops aside."""
        return self._price(probability, _sign(side))

    def trailing_stop(self, probability: float, side: Side = "long") -> Result:
        """The distance from the best price so far, as a fraction of it, touched so often.

        A random walk retreats by a distance from its best as often as it strays that far either
        way, which is twice as often as one way. Real retreats are a little shorter, and start from
        moves in the trade's favour too, so that side's level has a share.
        """
        import numpy as np

        from nextbar.client.levels import distance_at

        _check_probability(probability)
        way = -_sign(side)
        against, towards = (distance_at(self._levels(w), probability / 2) for w in (way, -way))
        distance = _TRAILING_AGAINST * against + _TRAILING_TOWARDS * towards
        return self._result(way * np.expm1(way * distance))

    def touch_probability(
        self, price: "float | pd.Series[float]", by: Literal["low", "high"] | None = None
    ) -> Result:
        """The probability that the lowest low, or the highest high, reaches `price`.

        `by` defaults to the one on the price's side of the close. Give it for a standing order:
        one that the close has already reached or passed then has probability 1.
        """
        import numpy as np

        from nextbar.client.levels import probability_at

        if by is not None and by not in _EXTREMES:
            raise NextbarError(f'`by` is "low" or "high", not {by!r}')
        prices = self._prices(price)
        if (prices <= 0).any() or np.isinf(prices).any():
            raise NextbarError("a price must be positive and finite")
        move = np.log(prices / self._column("close"))
        up, down = (probability_at(self._levels(way), way * move) for way in (1, -1))
        return self._result(np.where(_EXTREMES[by] > 0 if by else move > 0, up, down))

    def position_size(
        self, risk: float, *, held: float = 0, max_leverage: float = 1, tolerance: float = 0.05
    ) -> Result:
        """The position's value over equity at which equity's volatility over the horizon is `risk`.

        That is `risk` / `volatility`, up to `max_leverage`, and has no sign. The size that is
        `held`, long or short, is kept while it is within that cap and within the share
        `tolerance` of the new one. In a table, each row's size is the next row's `held`.
        """
        import numpy as np

        check_sizing(risk, max_leverage, tolerance)
        _check("held", held, math.isfinite(held), "the position's value over equity")
        volatility, held = self._column("volatility"), abs(held)
        sizes = np.minimum(risk / np.where(volatility > 0, volatility, np.nan), max_leverage)
        for n, wanted in enumerate(sizes.tolist()):
            if not math.isnan(wanted):
                if held > max_leverage or abs(held - wanted) > tolerance * wanted:
                    held = wanted
                sizes[n] = held
        return self._result(sizes)

    def _price(self, probability: float, way: int) -> Result:
        import numpy as np

        from nextbar.client.levels import distance_at

        _check_probability(probability)
        distance = distance_at(self._levels(way), probability)
        return self._result(self._column("close") * np.exp(way * distance))

    def _levels(self, way: int) -> "Float64s":
        import numpy as np

        return way * np.column_stack([self._column(name) for name in _LEVEL_FIELDS[way]])

    def _prices(self, price: "float | pd.Series[float]") -> "Float64s":
        import numpy as np

        return np.asarray(price, float)

    @abstractmethod
    def _column(self, name: str) -> "Float64s":
        """A field, with one value for each forecast."""

    @abstractmethod
    def _result(self, values: "Float64s") -> Result:
        """What the caller gets for these values, of which NaN means that there is no answer."""


class Risk(RiskMethods["pd.Series[float]"]):
    """`Row`'s stops, targets and sizes for every row of a history, or of what `join` gave.

    Each method gives a Series on the table's index, with NaN wherever a `Row` would raise an
    error for its forecast. `prefix` is the one given to `join`, if that was not the default.
    """

    def __init__(self, table: "pd.DataFrame", prefix: str | None = None) -> None:
        if prefix is None:
            prefix = "nextbar_" if "nextbar_bar_time" in table else ""
        self._table, self._prefix = table, prefix
        if f"{prefix}low_q05" not in table:
            raise NextbarError(
                f"the table has no column {prefix}low_q05; give the `prefix` that it was joined "
                "with, or get its history again if it is older than that field"
            )
        for name in ("symbol", "timeframe", "horizon"):
            if prefix + name in table and table[prefix + name].nunique() > 1:
                raise NextbarError(f"the table holds more than one {name}; take one at a time")

    def _column(self, name: str) -> "Float64s":
        import numpy as np

        if self._prefix + name not in self._table:
            raise NextbarError(f"the table has no column {self._prefix}{name}")
        values = self._table[self._prefix + name].astype(float)
        if (status := self._table.get(f"{self._prefix}status")) is not None:
            values = values.mask(status == "expired")
        return np.asarray(values, float)

    def _prices(self, price: "float | pd.Series[float]") -> "Float64s":
        import pandas as pd

        return super()._prices(pd.Series(price, self._table.index, float))

    def _result(self, values: "Float64s") -> "pd.Series[float]":
        import pandas as pd

        return pd.Series(values, self._table.index, float)


def _sign(side: Side) -> int:
    _check(
        "side", side, isinstance(side, Hashable) and side in _SIDES, '"long" or 1, or "short" or -1'
    )
    return _SIDES[side]


def check_sizing(risk: float, max_leverage: float, tolerance: float) -> None:
    _check("risk", risk, 0 < risk < 1, "a share of equity between 0 and 1, such as 0.01")
    _check("max_leverage", max_leverage, 0 < max_leverage < math.inf, "positive and finite")
    _check("tolerance", tolerance, 0 <= tolerance < 1, "a share from 0 to below 1")


def _check_probability(probability: float) -> None:
    _check("probability", probability, 0 < probability < 1, "between 0 and 1, such as 0.05")


def _check(name: str, value: object, valid: bool, expected: str) -> None:
    if not valid:
        raise NextbarError(f"`{name}` must be {expected}, not {value!r}")
