"""The article's experiment: the fast method against backprop, on one series.

Read it in this order: `examples`, `training`, `comparison`, `summary`, `report`.
"""
