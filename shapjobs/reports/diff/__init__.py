"""Says why the mean score differs between two periods or two segments. Start at `split`.

`groups` says which rows are meant, `sums` adds up their published summaries, and `estimate` gives each group's means.
`recurrence` widens the intervals where keys recur.
"""
