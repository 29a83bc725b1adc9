"""Forecasts of risk for trading bots: `read_bars`, `replay`, `covariance` and `evaluate`."""

from importlib import import_module
from typing import TYPE_CHECKING

from nextbar.errors import NextbarError

__all__ = ["NextbarError", "covariance", "evaluate", "read_bars", "replay"]

if TYPE_CHECKING:
    from nextbar.library import covariance, evaluate, read_bars, replay
else:

    def __getattr__(name: str) -> object:
        """Loads the library at its first use, so that `nextbar.client` stays free of numba."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("nextbar.library"), name)

    def __dir__() -> list[str]:
        return __all__
