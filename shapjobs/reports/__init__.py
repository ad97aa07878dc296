"""Holds whatever only reads: `plan`, `status`, `verify`, `show`, `report` and `compare`. Start at `status`."""
