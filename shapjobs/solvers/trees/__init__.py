"""Finds the exact Shapley values of tree ensembles.

A leaf is a box: a few players, each with a condition. A row meets or misses each player's condition. The leaf's
attributions depend only on which conditions the row meets, and on how often each combination is met in the background
or by the training cover.
Start at `solver`, which gives each leaf to `tables` or to `deep_leaves` within a memory budget.
docs/architecture.md has the mathematics.

The games are those of TreeSHAP (Lundberg and others, From Local Explanations to Global Understanding, 2020). Tables by
pattern of conditions follow Fast TreeSHAP (Yang, 2021) and Woodelf (Nadel and Wettenstein, 2025).
"""
