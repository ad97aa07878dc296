"""Take the rows of forgotten keys out of everything that was written.

Start at `forget`, the command, which calls `sweep`. `search` finds the rows, `rewrite` commits each day without them,
`summaries` takes them out of a day's sums, and `backgrounds` looks for them in the frozen fills.
"""
