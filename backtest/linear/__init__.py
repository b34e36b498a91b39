"""Least squares on plain arrays, for many training windows at once.

- `request` says which windows to fit and forecast, and feeds each step back as a lag.
- `kernel` fits and forecasts autoregressions. `gram` makes its sums, `qr` redoes the windows whose
  sums cannot be trusted, and `gaps` deals with missing periods. `orders` fits many orders that each
  keep their own rows.
- `ridge` and `nonnegative` fit the columns of a table, from the Gram matrices of `sums`.
- `cholesky` solves the normal equations for them.
- `smoothing` has the recursions of EWMA and GARCH.

What is computed for one window never depends on any later value, down to the last bit. For that,
sums run in a fixed order and there are no matrix products across windows, since BLAS may order
its additions by the size of the batch. So the code loops in Python over the few columns of a
design, and each step works on all windows at once, which lie along the last axis.
"""
