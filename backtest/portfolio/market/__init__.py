"""What is traded: the assets, their bars, who may be held, and the rates that apply."""
