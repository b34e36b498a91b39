"""What code can reach, whose code it is, and whether it is fitted."""
