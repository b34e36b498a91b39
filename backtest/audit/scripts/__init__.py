"""Run a script or a notebook as it is, follow the scores that it shows, and judge them."""
