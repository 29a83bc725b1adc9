"""How good the forecasts are: feasibility, the signal's test and the track record."""
