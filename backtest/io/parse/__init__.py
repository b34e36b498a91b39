"""What cells and column names mean: numbers, times and fields."""
