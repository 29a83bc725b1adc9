"""Measurements of nextbar beside its peers."""
