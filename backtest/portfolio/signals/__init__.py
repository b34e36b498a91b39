"""Orders that say when to enter and when to leave, with stops and targets."""
