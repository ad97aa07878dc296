"""Writes the Delta mirror of the output's tables. Start at `mirror`."""
