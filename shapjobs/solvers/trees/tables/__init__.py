"""Turns small subtrees into look-up tables of attributions.

Start at `lookup`, and then `groups`, which cuts the trees.
"""
