"""The first stage: check the job, and decide what to do. Nothing is written.

Start at `planner`. `due` finds each partition's status, by the rule in `decision`, and `tasks` has the two kinds of
work.
"""
