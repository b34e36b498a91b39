"""A study: an SQLite file that records every trial, and keeps the latest data back in a vault.

`study.py` has the public class. It records through `trials.py`, which asks `markets.py` which
prices were seen before, and `significance.py` how strictly to judge. `vault.py` holds the vault's
boundary. `store.py` opens the file, and `encoding.py` turns arrays into its bytes.
"""
