"""Holds the flights example. Start at `build`."""
