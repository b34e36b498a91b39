"""Does a computation read the future? The audits of functions and of scripts."""
