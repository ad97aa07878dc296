"""The flights example. Start at `build`."""
