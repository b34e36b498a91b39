"""Record what each of a script's values was made from, and where forecasts meet outcomes."""
