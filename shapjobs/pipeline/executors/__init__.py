"""Defines where tasks run: in this thread, or on Dask. This is the only Dask code. Start at `base`."""
