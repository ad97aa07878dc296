"""Sampled Shapley values of a head over margins, without asking the model about any mixture of rows.

Start at `sampler`. The margins' exact attributions serve as control variates. `explained` prepares those, `draws`
samples the rest along `permutations`, which `spans` takes through the trees, and `pilot` chooses a budget.
docs/architecture.md has the mathematics.

The method is permutation sampling (Castro, Gómez and Tejada, 2009) with antithetic pairs (Mitchell and others,
2022). For control variates in Shapley estimates, see Goldwasser and Hooker (2024).
"""
