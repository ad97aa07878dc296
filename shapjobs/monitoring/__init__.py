"""Holds the statistics behind the `summary` and `drift` tables, which `tables` writes. Start at `summary/totals`."""
