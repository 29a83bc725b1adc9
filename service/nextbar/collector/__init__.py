"""Fetches bars when they are due, and hands on only those that are closed and clean."""

from nextbar.collector.collector import Collector
from nextbar.collector.health import FeedHealth, SourceStats
from nextbar.collector.history import fetch_history
from nextbar.collector.shelf import Shelf, Watch

__all__ = ["Collector", "FeedHealth", "Shelf", "SourceStats", "Watch", "fetch_history"]
