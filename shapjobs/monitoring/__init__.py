"""The `summary`, `drift` and `reasons` tables."""
