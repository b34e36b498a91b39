"""Least squares on plain arrays, for many training windows at once.

- `kernel` fits and forecasts autoregressions. `gram` makes its sums, `qr` redoes the windows whose
  sums cannot be trusted, and `gaps` deals with missing periods.
- `ridge` fits least squares and ridge regression on the columns of a table.
- `cholesky` solves the normal equations for both.

What is computed for one window never depends on any later value, down to the last bit. For that,
sums run in a fixed order and there are no matrix products across windows, since BLAS may order
its additions by the size of the batch. So the code loops in Python over the few columns of a
design, and each step works on all windows at once, which lie along the last axis.
"""
