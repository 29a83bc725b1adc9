"""Threads, logs, atomic files and host names: what any part may need of the operating system."""
