"""Blame: walk back from a spoiled forecast to the line where the future enters."""
