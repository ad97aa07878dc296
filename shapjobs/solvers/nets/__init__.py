"""Dense nets, for the general sampler: the same game, with its coalitions scored by our own kernel. Start at `game`.

A first layer is a sum of one term for each feature, so a mixture needs no encoding. Along a permutation, each mixture
differs from the last by one feature's term. `layers` runs the rest.
"""
