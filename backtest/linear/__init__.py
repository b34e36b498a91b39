"""Least squares for autoregressions, on plain arrays, for many windows at once.

Every design is ``[1, y[t-1], ..., y[t-p], y[t]]``. The orders are nested, so one triangular
factor of it serves them all. What is computed for one window never depends on which other
windows are in the batch, or on any later value, down to the last bit: sums run in a fixed
order, and there are no matrix products across windows.
"""
