"""Mirrors the published tables in a database, with their list columns flattened. Start at `mirror`."""
