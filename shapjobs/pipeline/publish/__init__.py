"""The third stage of a run publishes each day as it is finished, and then tidies up. Start at `publisher`."""
