"""Describes a model as margins and a head.

A margin is a sum of parts, such as trees and terms in one column each. A head is a cheap function from a few
margins to the outputs.

Start at `scores`, with which a family describes its model: parts that read `inputs`, combined by `functions`.
`head` finds the margins in that description, and `margins` sorts their parts for the solvers.
"""
