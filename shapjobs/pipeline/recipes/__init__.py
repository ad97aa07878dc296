"""A recipe is all that decides a result apart from the rows. This package makes, loads, compares and applies them.

Start at `prepare`, which gives a recipe its explainer. `batch` then turns rows into each table's part.
"""
