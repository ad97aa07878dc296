"""Solvers divide a game's value among its players. Start at `choose`, which picks one for a model and a fill."""
