"""The first stage: check the job, and decide what to do. Nothing is written.

Start at `planner`. `due` makes each partition's plan, by the rule in `decision`, and `orders` has the two kinds of
work.
"""
