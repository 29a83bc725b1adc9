"""Market hours: when bars really open and close."""

from nextbar.markets.market import Market, market_of
from nextbar.markets.recognition import recognise

__all__ = ["Market", "market_of", "recognise"]
