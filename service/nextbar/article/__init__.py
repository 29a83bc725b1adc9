"""The article's experiment: the fast method against backprop, on one series.

`windows` makes the examples, `runs` trains one network by one of the `methods`, and `comparison`
tunes and repeats that over seeds. `summary` reduces the runs to figures, which `tables` and
`report` show.
"""
