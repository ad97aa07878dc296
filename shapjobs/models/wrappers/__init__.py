"""Holds models made of others: a difference, a loss, and one with extra columns. Start at `compose`."""
