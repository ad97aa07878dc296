"""Publishes each day as it is finished and then tidies up, as the third stage of a run. Start at `publisher`."""
