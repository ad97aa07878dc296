"""Exact Shapley values of tree ensembles.

A leaf is a box: a few players, each with a condition. Its credits depend only on which conditions a
row meets, and on how often each combination is met in the background or by the training cover.
`groups` decides which leaves share a table, `tables` and `boxes` are the two strategies, and `solver`
keeps them within a memory budget. docs/architecture.md has the mathematics.
"""
