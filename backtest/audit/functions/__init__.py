"""The audit of a function: compare what it gives with and without the later rows."""
