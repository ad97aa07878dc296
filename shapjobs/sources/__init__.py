"""Finds which input rows there are for each partition, and reads them. Start at `base`, the interface."""
