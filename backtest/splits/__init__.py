"""Splitters, which divide a table's rows into folds. They compute positions and read no value."""
