"""From bars to network inputs: session gaps, seasons, baseline volatility and named columns."""
