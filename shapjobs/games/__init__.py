"""Builds the game of a model and a fill: a value for every coalition. Start at `game`, then `interventional`."""
