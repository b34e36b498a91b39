"""Run a script as it would run alone, but watched, on altered data, and unable to do harm."""
