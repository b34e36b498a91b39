"""Forecasters, and the steps that are fitted with them in each fold."""
