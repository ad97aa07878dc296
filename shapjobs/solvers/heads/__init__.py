"""Samples the Shapley values of a head over margins, with no call to the model for any mixture of rows.

Start at `sampler`. The margins' exact attributions serve as control variates, and `explained` prepares those. `draws`
samples the rest: `picks` chooses background rows, a design estimates the values against each, and `tally` adds those
up. The designs are `cyclic` and `permutations`. `pilot` chooses a budget. docs/architecture.md has the mathematics,
and `mixtures/blocks.py` defines draws, blocks, lanes and octets.

Permutations are from Castro, Gómez and Tejada (2009), their reverses from Mitchell and others (2022), and the pairing
of coalitions from Covert and Lee (2021). For control variates in Shapley estimates, see Goldwasser and Hooker (2024).
"""
