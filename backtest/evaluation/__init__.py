"""Fit a model fold by fold, and keep its out-of-sample predictions.

`evaluate` makes a `Problem` of the data and a `CheckedPlan` of the splitter. A task takes the
model through that plan, by the loop in `loop.py`. `guard.py` holds the checks for leaks.
"""
