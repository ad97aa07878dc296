"""Defines the output tables, one in each file, and reads them back.

Start at `explanations`. `registry` lists all the tables, and `day` reads a published day.
"""
