"""Take rows out of everything that was written: those of forgotten keys, and those that have expired.

Start at `forget`, the command, which calls `sweep`. `search` finds the rows, `rewrite` makes each day's next
generation without them, `remaining` gathers what its sums are counted from, and `backgrounds` looks for the rows in
the frozen fills. Each table says for itself how it forgets.
"""
