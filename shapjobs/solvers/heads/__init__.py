"""Sampled Shapley values of a head over margins, without asking the model about any mixture of rows.

The margins' exact credits serve as control variates. `explicands` prepares those, `draws` samples the rest along
`walks`, which `spans` takes through the trees, and `pilot` chooses a budget. docs/architecture.md has the mathematics.
"""
