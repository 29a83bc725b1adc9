"""The running service: it keeps every series current and says how each is doing."""
