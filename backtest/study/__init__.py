"""The trial ledger and the vault: plain rows in SQLite."""
