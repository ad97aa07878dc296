"""Move a model's scores onto the rows of a larger model, of whose features it has some."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from shapjobs.models.structure.inputs import Inputs
from shapjobs.models.structure.scores import Score, Source, Step


def rebased(scores: Sequence[Score], own_rows: Inputs) -> list[Score]:
    """`own_rows` makes the model's own Rows. What was shared stays shared."""

    @cache
    def inputs(old: Inputs) -> Inputs:
        source = inputs(old.source) if old.source else own_rows
        reads = tuple(frozenset(own_rows.owners[list(each)].tolist()) for each in old.reads)
        return replace(old, source=source, reads=reads, polynomial=None)

    @cache
    def source(old: Source) -> Source:
        return (
            replace(old, inputs=tuple(map(score, old.inputs)))
            if isinstance(old, Step)
            else replace(old, inputs=inputs(old.inputs))
        )

    def score(old: Score) -> Score:
        return Score({(source(part), output): weight for (part, output), weight in old.weights.items()}, old.constant)

    return list(map(score, scores))
