"""Does a computation read the future? Compare what it gives with and without it."""
