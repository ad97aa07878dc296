"""The explainer outside the nightly job: `shapjobs.Explainer` and `shapjobs.explain`. Start at `public`.

Nothing here imports Dask or Prefect.
"""
