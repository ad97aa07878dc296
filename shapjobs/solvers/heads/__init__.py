"""Sampled Shapley values of a head over margins, without asking the model about any mixture of rows.

The margins' exact attributions serve as control variates. `explained` prepares those, `draws` samples the rest along
`permutations`, which `spans` takes through the trees, and `pilot` chooses a budget. docs/architecture.md has the mathematics.
"""
