"""Finds what the transformers of a pipeline make of its columns.

Start at `through`. `reads` follows scikit-learn's own steps, and `libraries` those of other packages. `tracing` follows
the user's code with `symbols`.
"""
