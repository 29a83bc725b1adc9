"""Keeps bars, forecasts, models and online state, in SQLite or PostgreSQL."""
