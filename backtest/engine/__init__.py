"""The one fold loop, its guard and its result."""
