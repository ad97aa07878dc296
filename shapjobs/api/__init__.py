"""Implements the public Python functions and classes.

`run` starts a job, `read` gives back what it published, and `explain` needs no job.

Only `run` imports the pipeline, and so Dask or Prefect.
"""
