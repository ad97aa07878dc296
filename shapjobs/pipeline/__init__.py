"""Turns each partition that is due into tables. Start at `driver`, which calls `plan`, `compute` and `publish`."""
