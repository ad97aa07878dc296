"""Explain a sample of a baseline day again, with another day's model and fill. Only its summary is kept."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from shapjobs.common.fingerprint import fingerprint, object_id
from shapjobs.common.packing import packed, unpacked
from shapjobs.common.stopwatch import Stopwatch
from shapjobs.errors import JobRefused, RunFailed, ShapjobsError
from shapjobs.pipeline.prepare import Prepared, thaw
from shapjobs.sources.dataset import Dataset
from shapjobs.sources.filters import apply_filters, filter_columns
from shapjobs.sources.input import Input
from shapjobs.sources.reader import read_pieces
from shapjobs.sources.shards import cut_shards
from shapjobs.store.erasures import Erased, Erasures
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest, Recipe
from shapjobs.tables.drift.profile import Profile
from shapjobs.tables.summary import summary_pieces
from shapjobs.tables.summary.totals import Summary

EXACT_ROWS, SAMPLED_ROWS = 2000, 250  # of a day
STRETCHES, STRETCH_ROWS = 64, 32_768  # of a larger day, only so much is read
GONE = "their input is gone"


class Restatements:
    def __init__(self, store: Store, rows: Input, erasures: Erasures, loaded: list[Prepared]) -> None:
        self._store, self._input, self._erasures = store, rows, erasures
        self._prepared: dict[str, Prepared | ShapjobsError] = {_game(each.recipe): each for each in loaded}
        self._faults: dict[tuple[str, str], str] = {}

    def profile(self, day: Manifest, recipe: Recipe) -> Profile | str:
        """Or why there is none."""
        game = _game(recipe)
        location = self._store.root / "state/restated" / str(day.partition) / fingerprint(day.run_id, game)[:32]
        with suppress(FileNotFoundError):
            checksum, _, content = location.read_bytes().partition(b"\n")
            if checksum == object_id(content).encode():
                return Profile.of(unpacked(content))
        if (key := (day.run_id, game)) not in self._faults:
            try:
                content = packed(summary := self._summary(day, recipe, game))
                location.write_bytes(object_id(content).encode() + b"\n" + content)
                return Profile.of(summary)
            except ShapjobsError as error:
                self._faults[key] = str(error).rstrip(".")
        return self._faults[key]

    def _summary(self, day: Manifest, recipe: Recipe, game: str) -> pa.Table:
        if not (files := self._input.files_of(day.partition)):
            raise RunFailed(GONE)
        prepared, dataset = self._loaded(recipe, game), self._input.dataset(files)
        spec, erased = prepared.model.spec, self._erasures.on(day.partition)
        named = [
            *prepared.model.features,
            *filter_columns(prepared.input.filters),
            spec.offset_column,
            spec.label_column,
        ]
        uses = dict.fromkeys([*filter(None, named), *erased.columns], "the job reads")
        if absent := [name for name in uses if name not in dataset.columns]:
            raise JobRefused(f"their input has no column {absent[0]!r}")
        schema = dataset.schema(uses)
        explainer, parts = prepared.explainer, []
        sample = self._sample(
            prepared, dataset, schema, erased, day.partition.date.toordinal() if day.partition.date else 0
        )
        for start in range(0, max(len(sample), 1), step := explainer.solver.batch_rows):
            parts.append(explainer.explain(sample.slice(start, step), Stopwatch(), as_float32=True, scored=False))
        values, inputs = (
            np.concatenate([each.credits.values for each in parts]),
            np.concatenate([each.inputs for each in parts]),
        )
        if 2 * len(values) < len(sample):  # the rest would not stand for the day
            raise RunFailed(
                f"the model refuses most of their rows: {next(p for each in parts for p in each.problems.values())}"
            )
        summary = Summary.of(values, inputs, pa.table({}))
        return next(summary_pieces(summary, prepared.labels(""), prepared.fill.players.of, prepared.coded(schema)))

    def _loaded(self, recipe: Recipe, game: str) -> Prepared:
        if game not in self._prepared:
            try:
                self._prepared[game] = thaw(recipe, self._store.frozen)
            except ShapjobsError as error:
                self._prepared[game] = error
        if isinstance(found := self._prepared[game], ShapjobsError):
            raise found
        return found

    def _sample(self, prepared: Prepared, dataset: Dataset, schema: pa.Schema, erased: Erased, seed: int) -> pa.Table:
        """The rows with the lowest random keys, of all that pass or of stretches spread over a large day."""
        size = EXACT_ROWS if prepared.explainer.solver.method in ("tree", "additive") else SAMPLED_ROWS
        shards, random = cut_shards(dataset.files, STRETCH_ROWS), np.random.default_rng([prepared.method.seed, seed])
        pieces = [piece for shard in shards[:: -(-len(shards) // STRETCHES) or 1] for piece in shard]
        kept, keys = schema.empty_table(), np.zeros(0)
        for table in read_pieces(dataset.source, dataset.files, pieces, schema, STRETCH_ROWS):
            table = prepared.labelled(erased.without(apply_filters(table, prepared.input.filters)))
            keys = np.concatenate([keys, random.random(len(table))])
            lowest = np.argsort(keys, kind="stable")[:size]
            kept, keys = (pa.concat_tables([kept, table]) if len(kept) else table).take(lowest), keys[lowest]
        return kept


def _game(recipe: Recipe) -> str:
    """All that a sample's values depend on."""
    deciding = {name: recipe.settings.get(name) for name in ("model", "method")}
    ids = recipe.row_model_id, recipe.helpers_id, recipe.fill_id
    return fingerprint(ids, list(recipe.players), deciding, recipe.settings["input"].get("filters"))
