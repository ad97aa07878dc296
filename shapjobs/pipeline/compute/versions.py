"""Splits each batch of a shard by model version, and explains each version's rows with its model."""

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

MOST_BATCH_CELLS = 2_000_000  # the limit on attributions in a batch that has rows of several models


class VersionGroup:
    """Explains a shard's rows for one group of the day's model versions.

    A model is in the group if its index equals the shard's, modulo `work.version_groups`. Every group reads the same
    rows, so only the first accounts for rows that reach no model.
    """

    def __init__(self, output: str, work: Work, shard: int, erased: Erased) -> None:
        self._store = Store(locate(output))
        self._work = work
        self._erased = erased
        self._group = shard % work.version_groups
        self._index_of_version = {recipe.version: index for index, recipe in enumerate(work.recipes)}
        self.input = Settings.from_stored(work.recipes[0].settings).input

    @property
    def is_first(self) -> bool:
        return self._group == 0

    @property
    def batch_rows(self) -> int:
        """Return enough rows to give each of several models a batch, as far as memory allows."""
        recipes = self._work.recipes
        # Group g begins with the model of index g, which this loads.
        of_one_model = self._model(self._group).explainer.solver.batch_rows
        values_per_row = len(recipes[0].outputs) * len(recipes[0].players) ** (
            2 if "interactions" in recipes[0].settings else 1
        )
        return max(min(of_one_model * len(recipes), MOST_BATCH_CELLS // values_per_row), of_one_model)

    def explain(self, table: pa.Table, watch: Stopwatch) -> Iterator[tuple[int, BatchResult]]:
        """Yield each model's index among the recipes, and its result.

        Erased rows count as filtered out. The first group books those, and the rows without a model, under index 0.
        """
        with watch.timing("read"):
            chosen = self._erased.without(apply_filters(table, self.input.filters))
            shares, without_model, messages = self._split(chosen)
        for index, share in shares:
            yield index, explain_batch(self._model(index), self._work.run_id, share, watch)
        filtered = len(table) - len(chosen)
        if self.is_first and (filtered or len(without_model)):
            yield 0, left_out(self.input, filtered, without_model, messages)

    def _model(self, index: int) -> Prepared:
        return prepared_for(self._store, self._work.recipes[index], self._work.fits_ids[index])

    def _split(self, table: pa.Table) -> tuple[Iterator[tuple[int, pa.Table]], pa.Table, list[str]]:
        """Split a batch by model version.

        Return the index and the rows of each of the group's models, then the rows that have no usable model, and then a
        rejection message for each of those rows.
        """
        column = self._work.recipes[0].settings["model"].get("version_column")
        if not (column and len(table)):
            return iter([(0, table)] if len(table) else []), table[:0], []
        versions, codes = versions_of(table, column)
        messages = [self._rejection_message(version) for version in versions]
        model_of_row = np.array([self._index_of_version.get(version, -1) for version in versions])[codes]
        in_group = np.flatnonzero((model_of_row >= 0) & (model_of_row % self._work.version_groups == self._group))
        in_group = in_group[np.argsort(model_of_row[in_group], kind="stable")]
        present, starts = np.unique(model_of_row[in_group], return_index=True)
        table = table.combine_chunks()  # or each `take` would join them again
        shares = zip(present.tolist(), map(table.take, np.split(in_group, starts[1:])), strict=False)
        return shares, table.filter(model_of_row < 0), [str(messages[code]) for code in codes[model_of_row < 0]]

    def _rejection_message(self, version: str | None) -> str | None:
        """Say why rows of this version are rejected, or return None if it has a model.

        Raise if it was never planned.
        """
        if version in self._index_of_version:
            return None
        if version in self._work.unusable:
            return f"its model version {version!r} cannot be used: {self._work.unusable[version].removesuffix('.')}"
        if fault := fault_of(version):
            return fault
        raise JobRefused(f"some rows have the model version {version!r}, which is not among this day's frozen models.")
