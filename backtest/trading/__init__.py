"""From target weights to net returns, and from those to a verdict."""
