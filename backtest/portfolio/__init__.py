"""From target weights to net returns: bars, orders, fills, costs and the ledger."""
