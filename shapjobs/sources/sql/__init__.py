"""Input from a database. Start at `source`."""
