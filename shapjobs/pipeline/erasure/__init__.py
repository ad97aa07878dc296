"""Removes the rows of forgotten keys, and expired rows, from everything that was written.

Start at `forget`, the command, which calls `sweep`. `search` finds the rows, `rewrite` makes each day's next
generation without them, `remaining` gathers what its sums are counted from, and `backgrounds` looks for the rows in
the frozen fills. Each table defines how erased rows are taken out of it.
"""
