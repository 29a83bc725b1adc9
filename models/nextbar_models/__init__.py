"""The numerics of nextbar."""
