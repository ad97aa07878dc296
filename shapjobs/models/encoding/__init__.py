"""Turns a table's columns into `Rows` of numbers, and back into the frames that models take. Start at `encoder`."""
