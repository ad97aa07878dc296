"""The only Dask code: open a client, and run tasks on it with retries."""
