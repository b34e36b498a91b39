"""Run the user's code unchanged in effect, with hooks, in a scratch copy of its files."""
