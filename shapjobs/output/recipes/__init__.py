"""Makes, loads and compares recipes. A recipe is all that decides a result apart from the input rows.

Start at `prepare`, which gives a recipe its explainer.
"""
