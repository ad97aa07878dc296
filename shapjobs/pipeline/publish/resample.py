"""Explains a sample of a baseline day again with another day's model and fill, and keeps its summary and scores."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shapjobs.common.columns import packed, unpacked
from shapjobs.common.filters import Alternatives, apply_filters, filter_columns, with_condition
from shapjobs.common.fingerprint import fingerprint, object_id
from shapjobs.config.settings import Settings
from shapjobs.errors import JobRefused, RunFailed, ShapjobsError
from shapjobs.explainer.explained import Explained
from shapjobs.monitoring.drift.profile import Profile
from shapjobs.monitoring.drift.scores import spreads_in
from shapjobs.monitoring.summary.scores import bin_scores, statistics
from shapjobs.monitoring.summary.totals import Summary, segment_codes
from shapjobs.output.recipes.cache import prepared_for
from shapjobs.output.recipes.prepare import Prepared
from shapjobs.output.store.erasures import Erasures
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import ManifestHeader, Recipe
from shapjobs.output.tables.columns import IDS
from shapjobs.output.tables.scores import scores_table
from shapjobs.output.tables.summary import summary_pieces
from shapjobs.solvers.attributions import scores_mixtures
from shapjobs.sources.background import random_sample
from shapjobs.sources.input import Input
from shapjobs.sources.reader import read_pieces
from shapjobs.sources.shards import spread_pieces
from shapjobs.storage.location import Location

EXACT_ROWS, SAMPLED_ROWS = 2000, 250  # A day's sample has this many rows, depending on the method.
STRETCHES, STRETCH_ROWS = 64, 32_768  # The sample is drawn from at most this many runs of rows.
GONE = "their input is gone"


class RowSelection(NamedTuple):
    """Says which of a day's rows to sample."""

    filters: Alternatives
    segment: tuple[str, str | None] | None = None  # a column and its value, as `summary` writes it
    outside: bool = False  # True selects the rows that are not in the segment

    @property
    def columns(self) -> list[str]:
        return [*filter_columns(self.filters), *(self.segment[:1] if self.segment else ())]

    def apply(self, rows: pa.Table) -> pa.Table:
        rows = apply_filters(rows, self.filters)
        if not self.segment:
            return rows
        labels, codes = segment_codes(rows[self.segment[0]], self.segment[0])
        return rows.filter(np.array([label == self.segment[1] for label in labels], np.bool_)[codes] != self.outside)


class Resamples:
    """Explains samples of published days with other days' recipes, and stores their profiles for later runs."""

    def __init__(self, store: Store, rows: Input, erasures: Erasures) -> None:
        self._store = store
        self._input = rows
        self._erasures = erasures
        self._profiles: dict[tuple[str, str], Profile | str] = {}

    def look_up(self, wanted: Sequence[tuple[ManifestHeader, Recipe]]) -> None:
        """Fetch the profiles that earlier runs have stored for these days and recipes, and forget all others."""
        keys = {(day.run_id, _sample_id(day, recipe)): day for day, recipe in wanted}
        self._profiles = {key: profile for key, profile in self._profiles.items() if key in keys}
        new = [key for key in keys if key not in self._profiles]
        stored = self._store.root.map(lambda key: self._stored(keys[key], key[1]), new)
        self._profiles |= {key: profile for key, profile in zip(new, stored, strict=True) if profile}

    def profile(self, day: ManifestHeader, recipe: Recipe) -> Profile | str:
        """Return the day's profile under this recipe, explaining a sample and storing the result if none was stored.

        If the sample cannot be explained, return the reason as text. Call `look_up` first.
        """
        key = (day.run_id, _sample_id(day, recipe))
        if key not in self._profiles:
            try:
                tables = self._summary_and_scores(day, recipe)
                for file, content in zip(self._cache_files(day, key[1]), map(packed, tables), strict=True):
                    file.write_bytes(object_id(content).encode() + b"\n" + content)
                self._profiles[key] = profile_of(*tables)
            except ShapjobsError as error:
                self._profiles[key] = str(error).rstrip(".")
        return self._profiles[key]

    def _cache_files(self, day: ManifestHeader, sample_id: str) -> list[Location]:
        """Return the files in which a sample's summary and scores are stored."""
        folder = self._store.resamples / str(day.partition)
        return [folder / fingerprint(day.run_id, sample_id, table)[:32] for table in ("summary", "scores")]

    def _stored(self, day: ManifestHeader, sample_id: str) -> Profile | None:
        with suppress(FileNotFoundError):
            stored = [file.read_bytes().partition(b"\n") for file in self._cache_files(day, sample_id)]
            if all(checksum == object_id(content).encode() for checksum, _, content in stored):
                return profile_of(*(unpacked(content) for _, _, content in stored))
        return None

    def _summary_and_scores(self, day: ManifestHeader, recipe: Recipe) -> tuple[pa.Table, pa.Table]:
        prepared, schema, explained = self.explain_sample(day, recipe, _rows_of_version(day, recipe))
        attributions, provenance = explained.attributions, prepared.provenance(run_id="")
        no_segments = pa.table({})
        summary = Summary.of(attributions.values, explained.inputs, no_segments)
        cells, numbers = statistics(
            bin_scores(attributions.prediction, attributions.base_value, selected=None, segments=no_segments)
        )
        return (
            next(
                summary_pieces(summary, provenance, prepared.explainer.fill.players.of, prepared.is_categorical(schema))
            ),
            scores_table(cells, numbers, provenance.outputs, dict.fromkeys(IDS, ""), selects=False),
        )

    def explain_sample(
        self,
        day: ManifestHeader,
        recipe: Recipe,
        selection: RowSelection | None = None,
        exact_rows: int = EXACT_ROWS,
        sampled_rows: int = SAMPLED_ROWS,
    ) -> tuple[Prepared, pa.Schema, Explained]:
        """Explain a random sample of a day's rows with this recipe.

        Its size depends on whether the values are exact.
        """
        files = self._input.files_of(day.partition)
        if not files:
            raise RunFailed(GONE)
        prepared = prepared_for(self._store, recipe)
        dataset = self._input.dataset(files)
        spec = prepared.model.spec
        erased = self._erasures.on(day.partition)
        selection = selection or RowSelection(prepared.settings.input.filters)
        named = [*prepared.explainer.whole.features, *selection.columns, spec.offset_column, spec.label_column]
        uses = dict.fromkeys([*filter(None, named), *erased.columns], "the job reads")
        absent = [name for name in uses if name not in dataset.columns]
        if absent:
            raise JobRefused(f"their input has no column {absent[0]!r}")
        schema = dataset.schema(uses)
        size = sampled_rows if scores_mixtures(prepared.explainer.solver) else exact_rows
        seed = [prepared.settings.method.seed, day.partition.date.toordinal() if day.partition.date else 0]
        pieces = spread_pieces(dataset.files, STRETCH_ROWS, STRETCHES)
        tables = read_pieces(dataset.source, dataset.files, pieces, schema, STRETCH_ROWS)
        eligible = (prepared.labelled(erased.without(selection.apply(rows))) for rows in tables)
        sample = random_sample(eligible, schema.empty_table(), size, seed)
        explained = prepared.explainer.explain(sample, scored=False, with_reasons=False)
        if 2 * len(explained.kept) < len(sample):  # the rest would not stand for the day
            raise RunFailed(f"the model refuses most of their rows: {explained.first_problem}")
        return prepared, schema, explained


def profile_of(summary: pa.Table, scores: pa.Table) -> Profile:
    """Return what drift needs of one model's lines in the tables `summary` and `scores`."""
    return replace(Profile.of(summary), scores=spreads_in(scores))


def _rows_of_version(day: ManifestHeader, recipe: Recipe) -> RowSelection | None:
    """Select the rows of this recipe's model version, if the day had that version among others.

    Otherwise return None, which stands for all rows.
    """
    job = Settings.from_stored(recipe.settings)
    column = job.model.version_column
    if column and len(day.recipes) > 1 and any(earlier.version == recipe.version for earlier in day.recipes):
        return RowSelection(with_condition(job.input.filters, (column, "=", recipe.version)))
    return None


def _sample_id(day: ManifestHeader, recipe: Recipe) -> str:
    """Return the key under which a sample is stored. It covers the version only if the sample is limited to that."""
    return (
        fingerprint(_values_fingerprint(recipe), recipe.version)
        if _rows_of_version(day, recipe)
        else _values_fingerprint(recipe)
    )


def _values_fingerprint(recipe: Recipe) -> str:
    """Return a fingerprint of all that a sample's values depend on."""
    deciding = {name: recipe.settings.get(name) for name in ("model", "method")}
    ids = recipe.row_model_id, recipe.helpers_id, recipe.fill_id
    return fingerprint(ids, list(recipe.players), deciding, recipe.settings["input"].get("filters"))
