"""Record which cells of the data each of a script's values was made from."""
