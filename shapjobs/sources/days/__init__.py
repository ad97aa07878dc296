"""Finds which rows belong to which day.

Start at `folders` for date= folders, and at `survey` for days from a column.
"""
