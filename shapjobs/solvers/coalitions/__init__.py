"""Finds the Shapley values of any game by evaluating coalitions: all of them, or those along random permutations.

Start at `shapley`, which solves single row pairs. `sampler` chooses the row pairs of a row and averages them,
`control` lowers the noise of a sampled background, and `errors` turns the scatter into a standard error.

The method is permutation sampling (Castro, Gómez and Tejada, 2009) with antithetic pairs (Mitchell and others,
2022).
"""
