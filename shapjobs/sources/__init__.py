"""Input: which rows there are for each partition, and how to read them. Start at `base`, the interface."""
