"""How long users wait, beside the peers: `python -m benchmarks.speed`."""
