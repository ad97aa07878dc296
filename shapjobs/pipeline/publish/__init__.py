"""The third stage: publish each day as it is finished, and then tidy up. Start at `publisher`."""
