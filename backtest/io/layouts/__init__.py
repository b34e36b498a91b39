"""Where a text keeps its table. `find.py` lists the layouts, and each has a file of its own."""
