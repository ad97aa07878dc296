"""A recipe is all that decides a result apart from the rows. This package makes, loads and compares them.

Start at `prepare`, which gives a recipe its explainer.
"""
