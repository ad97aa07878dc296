"""Keeps a model's own code and files from harming the run, or each other.

`load_check` tries a file in another process, and `imports` gives each model its own modules. Start at either.
"""
