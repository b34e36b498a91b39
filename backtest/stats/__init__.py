"""Formulas on arrays: losses, information criteria and standard errors."""
