"""Split each batch of a shard among its model versions, and explain each share with its own model."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shapjobs.common.filters import apply_filters
from shapjobs.common.log import Stopwatch
from shapjobs.config.settings import Settings
from shapjobs.errors import JobRefused
from shapjobs.output.recipes.cache import prepared_for
from shapjobs.output.recipes.prepare import Prepared
from shapjobs.output.store.erasures import Erased
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Work
from shapjobs.pipeline.batches.batch import BatchResult, explain_batch, left_out
from shapjobs.sources.model_versions import fault_of, versions_of
from shapjobs.storage.locate import locate

MOST_BATCH_CELLS = 2_000_000  # values of a batch that has rows of several models


class VersionGroup:
    """Holds the models of one shard. Rows that reach no model at all are accounted for by the first group."""

    def __init__(self, output: str, work: Work, shard: int, erased: Erased) -> None:
        self._store = Store(locate(output))
        self._work = work
        self._erased = erased
        self._group = shard % work.version_groups
        self._places = {recipe.version: place for place, recipe in enumerate(work.recipes)}
        self.input = Settings.from_stored(work.recipes[0].settings).input

    @property
    def is_first(self) -> bool:
        return self._group == 0

    @property
    def batch_rows(self) -> int:
        """Return enough rows to give each of several models a batch, as far as memory allows."""
        recipes = self._work.recipes
        of_one_model = self._model(self._group).explainer.solver.batch_rows
        cells = len(recipes[0].outputs) * len(recipes[0].players) ** (2 if "interactions" in recipes[0].settings else 1)
        return max(min(of_one_model * len(recipes), MOST_BATCH_CELLS // cells), of_one_model)

    def explain(self, table: pa.Table, watch: Stopwatch) -> Iterator[tuple[int, BatchResult]]:
        """Yield each model's result, with its place among the recipes. Erased rows count as filtered out."""
        with watch.timing("read"):
            chosen = self._erased.without(apply_filters(table, self.input.filters))
            shares, strays, faults = self._split(chosen)
        for place, share in shares:
            yield place, explain_batch(self._model(place), self._work.run_id, share, watch)
        if self.is_first and len(table) > len(chosen) - len(strays):
            yield 0, left_out(self.input, len(table) - len(chosen), strays, faults)

    def _model(self, place: int) -> Prepared:
        return prepared_for(self._store, self._work.recipes[place], self._work.fits_ids[place])

    def _split(self, table: pa.Table) -> tuple[Iterator[tuple[int, pa.Table]], pa.Table, list[str]]:
        """Return the rows of each of the group's models, and those that have no model with what is wrong with each."""
        column = self._work.recipes[0].settings["model"].get("version_column")
        if not (column and len(table)):
            return iter([(0, table)] if len(table) else []), table[:0], []
        versions, numbers = versions_of(table, column)
        faults = [self._fault(version) for version in versions]
        places = np.array([self._places.get(version, -1) for version in versions])[numbers]
        in_group = np.flatnonzero((places >= 0) & (places % self._work.version_groups == self._group))
        in_group = in_group[np.argsort(places[in_group], kind="stable")]
        present, starts = np.unique(places[in_group], return_index=True)
        table = table.combine_chunks()  # or each `take` would join them again
        shares = zip(present.tolist(), map(table.take, np.split(in_group, starts[1:])), strict=False)
        return shares, table.filter(places < 0), [str(faults[number]) for number in numbers[places < 0]]

    def _fault(self, version: str | None) -> str | None:
        if version in self._places:
            return None
        if version in self._work.unusable:
            return f"its model version {version!r} cannot be used: {self._work.unusable[version].removesuffix('.')}"
        if fault := fault_of(version):
            return fault
        raise JobRefused(f"some rows have the model version {version!r}, which is not among this day's frozen models.")
