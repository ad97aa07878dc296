"""Solvers divide a game's worth among its players."""
