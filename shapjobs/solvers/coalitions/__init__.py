"""Shapley values of any game, by playing coalitions: all of them, or those along random orders.

`shapley` divides single row pairs, `sampler` chooses the row pairs of a row and averages them, `control` lowers
the noise of a sampled background, and `errors` turns the scatter into a standard error.
"""
