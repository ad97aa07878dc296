"""Computes the statistics behind the `summary`, `scores` and `drift` tables. Start at `summary/totals`."""
