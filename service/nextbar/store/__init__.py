"""Keeps bars, forecasts, models and online state, in SQLite or PostgreSQL."""

from nextbar.store.database import StoreError
from nextbar.store.opening import back_up, open_store
from nextbar.store.store import Store

__all__ = ["Store", "StoreError", "back_up", "open_store"]
