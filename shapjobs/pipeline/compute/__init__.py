"""Explains every shard, as the second stage of a run.

Start at `worker`, which runs on the cluster. `dispatch` feeds it, and a `DayRun` gathers what it returns for one day.
"""
