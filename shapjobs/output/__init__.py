"""Manages a job's output folder: its commits, its tables, its frozen models and its mirrors.

Start at `store`.
"""
