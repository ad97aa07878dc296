"""Solvers divide a game's value among its players."""
