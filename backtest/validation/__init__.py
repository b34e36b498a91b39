"""From a strategy to a verdict: walk it forward, gather the evidence, and judge it."""
