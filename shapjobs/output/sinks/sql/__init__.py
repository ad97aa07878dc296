"""Writes the published tables, flat, in a database. Start at `mirror`."""
