"""Works out the margins of many mixtures of one row with background rows, with no call to the model.

Start at `blocks`, which lays the mixtures out. `forest` scores trees on any coalitions: `pieces` cuts them up,
`decisions` decides their tests, and `descent` adds up their leaves. `spans` scores trees along permutations. Both begin
from `differences`. `terms` scores what is additive. docs/architecture.md explains the methods.
"""
