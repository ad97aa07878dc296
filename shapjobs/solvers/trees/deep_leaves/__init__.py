"""Solves leaves that are too deep for a whole table. Start at `boxes`, which is the plainest way to solve one."""
