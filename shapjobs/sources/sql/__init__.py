"""Reads input from a database. Start at `source`."""
