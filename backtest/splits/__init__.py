"""Spans and splitters. They compute positions and never touch a value."""
