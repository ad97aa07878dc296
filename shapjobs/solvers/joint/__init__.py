"""Finds exact Shapley values for the parts of a margin in which one column reads several features.

Start at `base`, the interface. `quadratic` is a closed form. `derived` serves trees and terms over columns such as
ratios, and `lookup_trees` serves CatBoost's combinations, with `tabulated` for the trees that fit in a table. Both give
their other trees to `masked`. docs/architecture.md has the mathematics.
"""
