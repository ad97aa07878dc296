"""Gives the general sampler a game for dense nets, whose coalitions our own kernel scores. Start at `game`.

A first layer is a sum of one term for each feature, so a mixture needs no encoding. Along a permutation, each mixture
differs from the last by one feature's term. `layers` runs the later layers.
"""
