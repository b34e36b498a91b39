"""What code can reach, whose code it is, and which of its lines made a value."""
