"""The renderings that every result shares: terminal text, plots and HTML.

A result describes itself as a `Report`, so that nothing here needs to know the result's type.
"""
