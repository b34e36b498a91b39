"""Users' files and the built-in samples, as clean frames."""
