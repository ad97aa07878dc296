"""Explain a sample of a baseline day again, with another day's model and fill. Only its summary is kept."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from shapjobs.common.fingerprint import fingerprint, object_id
from shapjobs.common.packing import packed, unpacked
from shapjobs.errors import JobRefused, RunFailed, ShapjobsError
from shapjobs.monitoring.drift.profile import Profile
from shapjobs.monitoring.summary.totals import Summary
from shapjobs.pipeline.recipes.prepare import Prepared, load_recipe
from shapjobs.sources.dataset import Dataset
from shapjobs.sources.filters import apply_filters, filter_columns
from shapjobs.sources.input import Input
from shapjobs.sources.reader import read_pieces
from shapjobs.sources.shards import cut_shards
from shapjobs.store.erasures import Erased, Erasures
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest, Recipe
from shapjobs.tables.summary import summary_pieces

EXACT_ROWS, SAMPLED_ROWS = 2000, 250  # of a day
STRETCHES, STRETCH_ROWS = 64, 32_768  # of a larger day, only so much is read
GONE = "their input is gone"


class Resamples:
    def __init__(self, store: Store, rows: Input, erasures: Erasures, loaded: list[Prepared]) -> None:
        self._store = store
        self._input = rows
        self._erasures = erasures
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
        key = (day.run_id, game)
        if key not in self._faults:
            try:
                summary = self._summary(day, recipe, game)
                content = packed(summary)
                location.write_bytes(object_id(content).encode() + b"\n" + content)
                return Profile.of(summary)
            except ShapjobsError as error:
                self._faults[key] = str(error).rstrip(".")
        return self._faults[key]

    def _summary(self, day: Manifest, recipe: Recipe, game: str) -> pa.Table:
        files = self._input.files_of(day.partition)
        if not files:
            raise RunFailed(GONE)
        prepared = self._loaded(recipe, game)
        dataset = self._input.dataset(files)
        spec = prepared.model.spec
        erased = self._erasures.on(day.partition)
        named = [
            *prepared.explainer.whole.features,
            *filter_columns(prepared.settings.input.filters),
            spec.offset_column,
            spec.label_column,
        ]
        uses = dict.fromkeys([*filter(None, named), *erased.columns], "the job reads")
        absent = [name for name in uses if name not in dataset.columns]
        if absent:
            raise JobRefused(f"their input has no column {absent[0]!r}")
        schema = dataset.schema(uses)
        seed = day.partition.date.toordinal() if day.partition.date else 0
        sample = self._sample(prepared, dataset, schema, erased, seed)
        explained = prepared.explainer.explain(sample, as_float32=True, scored=False, with_reasons=False)
        if 2 * len(explained.kept) < len(sample):  # the rest would not stand for the day
            raise RunFailed(f"the model refuses most of their rows: {next(iter(explained.problems.values()))}")
        summary = Summary.of(explained.attributions.values, explained.inputs, pa.table({}))
        player_of = prepared.explainer.fill.players.of
        return next(summary_pieces(summary, prepared.provenance(""), player_of, prepared.coded(schema)))

    def _loaded(self, recipe: Recipe, game: str) -> Prepared:
        if game not in self._prepared:
            try:
                self._prepared[game] = load_recipe(recipe, self._store.frozen)
            except ShapjobsError as error:
                self._prepared[game] = error
        found = self._prepared[game]
        if isinstance(found, ShapjobsError):
            raise found
        return found

    def _sample(self, prepared: Prepared, dataset: Dataset, schema: pa.Schema, erased: Erased, seed: int) -> pa.Table:
        """The rows with the lowest random keys, of all that pass or of stretches spread over a large day."""
        size = EXACT_ROWS if prepared.explainer.solver.method in ("tree", "additive") else SAMPLED_ROWS
        shards = cut_shards(dataset.files, STRETCH_ROWS)
        random = np.random.default_rng([prepared.settings.method.seed, seed])
        pieces = [piece for shard in shards[:: -(-len(shards) // STRETCHES) or 1] for piece in shard]
        kept = schema.empty_table()
        keys = np.zeros(0)
        for table in read_pieces(dataset.source, dataset.files, pieces, schema, STRETCH_ROWS):
            table = prepared.labelled(erased.without(apply_filters(table, prepared.settings.input.filters)))
            keys = np.concatenate([keys, random.random(len(table))])
            lowest = np.argsort(keys, kind="stable")[:size]
            kept = (pa.concat_tables([kept, table]) if len(kept) else table).take(lowest)
            keys = keys[lowest]
        return kept


def _game(recipe: Recipe) -> str:
    """All that a sample's values depend on."""
    deciding = {name: recipe.settings.get(name) for name in ("model", "method")}
    ids = recipe.row_model_id, recipe.helpers_id, recipe.fill_id
    return fingerprint(ids, list(recipe.players), deciding, recipe.settings["input"].get("filters"))
