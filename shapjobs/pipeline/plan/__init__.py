"""Checks the job and decides what to do, as the first stage of a run. Nothing here writes.

Start at `planner`. `due` makes each partition's plan, by the rule in `decision`, and `orders` has the two kinds of
work.
"""
