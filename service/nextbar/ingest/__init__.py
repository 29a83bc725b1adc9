"""Fetches bars when they are due, and hands on only those that are closed and clean."""

from nextbar.ingest.collector import Collector
from nextbar.ingest.health import FeedHealth, SourceStats
from nextbar.ingest.history import fetch_history
from nextbar.ingest.shelf import Shelf, Watch

__all__ = ["Collector", "FeedHealth", "Shelf", "SourceStats", "Watch", "fetch_history"]
