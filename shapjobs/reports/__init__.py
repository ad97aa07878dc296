"""Implements `plan`, `status`, `verify`, `show`, `report`, `diff` and `compare`. Start at `status`.

These commands change no table. The last three write an HTML page.
"""
