"""Live next-bar forecasts for trading bots."""
