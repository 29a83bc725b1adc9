"""Sizes for a book of positions. numpy and pandas are imported on first use."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, TypeAlias

from nextbar.client.risk import check_sizing
from nextbar.errors import NextbarError

if TYPE_CHECKING:
    import pandas as pd

    from nextbar.client.levels import Float64s

BySymbol: TypeAlias = "Mapping[str, float] | pd.Series[float]"
_ROUNDING = 1 + 1e-12  # a book that was scaled to the cap is within it


class Portfolio:
    """A book's risk over the horizon of a covariance matrix, such as `Client.covariance` gives.

    Sizes are signed shares of equity, as a dict or a Series by symbol.
    """

    def __init__(self, covariance: "pd.DataFrame") -> None:
        import pandas as pd

        if not (
            isinstance(covariance, pd.DataFrame)
            and covariance.columns.is_unique
            and covariance.index.is_unique
            and set(covariance.index) == set(covariance.columns)
        ):
            raise NextbarError(
                "the covariance must be a square DataFrame with each symbol once in its index and "
                "its columns; from a table of many times, take one with .loc[bar_time]"
            )
        self._positions = {str(symbol): n for n, symbol in enumerate(covariance.index)}
        self._values = covariance[covariance.index].to_numpy(float, copy=True)

    def sizes(
        self,
        weights: BySymbol,
        risk: float,
        *,
        held: "BySymbol | None" = None,
        max_leverage: float = 1,
        tolerance: float = 0.05,
    ) -> "pd.Series[float]":
        """The sizes at which the book's volatility is `risk`, up to a gross `max_leverage`.

        Each position's own risk, its size times its volatility, is in proportion to its weight.
        A size that is `held` is kept while it is within the share `tolerance` of the new one,
        provided that the book stays within the cap and within `tolerance` of its new volatility.
        A symbol that is held and has no weight gets 0.
        """
        import numpy as np
        import pandas as pd

        check_sizing(risk, max_leverage, tolerance)
        given = self._checked("weights", weights)
        holding = self._checked("held", {} if held is None else held)
        book = {symbol: weight for symbol, weight in given.items() if weight}
        if not book:
            raise NextbarError("`weights` needs a symbol whose weight is not 0")
        wanted, matrix = self._arrays(book)
        wanted = wanted / np.abs(wanted).max() / np.sqrt(matrix.diagonal())
        wanted *= min(risk / _volatility(wanted, matrix), max_leverage / np.abs(wanted).sum())
        old = np.array([holding.get(symbol, 0) for symbol in book])
        kept = np.where(np.abs(old - wanted) <= tolerance * np.abs(wanted), old, wanted)
        # In a hedged book, small differences in the legs can be most of the risk.
        drift = abs(_volatility(kept, matrix) / _volatility(wanted, matrix) - 1)
        if drift > tolerance or np.abs(kept).sum() > max_leverage * _ROUNDING:
            kept = wanted
        sizes = dict.fromkeys(given | holding, 0.0) | dict(zip(book, kept, strict=True))
        return pd.Series(sizes, dtype=float)

    def volatility(self, sizes: BySymbol) -> float:
        """Equity's volatility over the horizon."""
        book = {symbol: size for symbol, size in self._checked("sizes", sizes).items() if size}
        return _volatility(*self._arrays(book))

    def contributions(self, sizes: BySymbol) -> "pd.Series[float]":
        """Each position's share of the book's volatility. They sum to 1; a hedge's is negative."""
        import pandas as pd

        given = self._checked("sizes", sizes)
        book = {symbol: size for symbol, size in given.items() if size}
        if not book:
            raise NextbarError("`sizes` needs a position that is not 0")
        values, matrix = self._arrays(book)
        shares = values * (matrix @ values) / _volatility(values, matrix) ** 2
        return pd.Series(shares, list(book)).reindex(list(given), fill_value=0.0)

    def _checked(self, name: str, numbers: BySymbol) -> dict[str, float]:
        if not hasattr(numbers, "items"):
            raise NextbarError(f'`{name}` must be a number by symbol, such as {{"SPY": 0.5}}')
        checked: dict[str, float] = {}
        for symbol, number in numbers.items():
            if not (isinstance(number, Real) and math.isfinite(number)):
                raise NextbarError(f"`{name}` needs a finite number for {symbol}, not {number!r}")
            if symbol not in self._positions:
                raise NextbarError(f"`{name}` names {symbol!r}, which is not in the covariance")
            if symbol in checked:
                raise NextbarError(f"`{name}` names {symbol!r} twice")
            checked[str(symbol)] = float(number)
        return checked

    def _arrays(self, book: dict[str, float]) -> "tuple[Float64s, Float64s]":
        """The book's numbers and their part of the matrix. Other symbols may lack a forecast."""
        import numpy as np

        positions = np.array([self._positions[symbol] for symbol in book], int)
        matrix = self._values[np.ix_(positions, positions)]
        for symbol, variance in zip(book, matrix.diagonal(), strict=True):
            if not 0 < variance < math.inf:
                raise NextbarError(f"the covariance has no forecast for {symbol}")
        if not (np.isfinite(matrix).all() and np.allclose(matrix, matrix.T, atol=0)):
            raise NextbarError("the covariance must be finite and symmetric")
        try:
            np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            raise NextbarError("the covariance must be positive definite") from None
        return np.array(list(book.values())), matrix


def _volatility(sizes: "Float64s", matrix: "Float64s") -> float:
    return math.sqrt(sizes @ matrix @ sizes)
