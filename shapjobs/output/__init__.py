"""Manages a job's output folder: how it is committed, its tables, the models frozen in it, and its copies.

Start at `store`.
"""
