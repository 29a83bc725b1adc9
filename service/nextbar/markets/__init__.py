"""Market hours: when bars really open and close."""

from nextbar.markets.market import Market, market_of

__all__ = ["Market", "market_of"]
