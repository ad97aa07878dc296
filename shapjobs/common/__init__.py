"""Holds small helpers that every layer uses. There is no entry point, so start at the file that you need."""
