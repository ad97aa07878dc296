"""What the rest of the package knows about a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from shapjobs.common.columns import as_codes, as_numbers
from shapjobs.config.model import ModelSpec
from shapjobs.errors import JobRefused, listed
from shapjobs.models.reading.functions import Link, logit
from shapjobs.models.reading.head import ROUNDING, Head
from shapjobs.models.reading.inputs import NotUnderstood
from shapjobs.models.reading.margins import Margins
from shapjobs.models.reading.scores import Score
from shapjobs.models.scale import Scale, log_odds

if TYPE_CHECKING:  # `show` has no time to import pandas
    import pandas as pd

    from shapjobs.models.coding import Coding
    from shapjobs.models.forms import Form
    from shapjobs.models.imports import Imports


MAX_FEATURES = 20_000
MAX_VALUES = 1_000_000  # attributions of one row


@dataclass(frozen=True)
class Examples:
    """A look at the data, for a model whose file leaves a question open."""

    names: Sequence[str] = ()
    read: Callable[[str], pa.ChunkedArray] | None = None
    categories: Collection[str] = ()  # the columns that were categories in pandas, which a file may store as plain

    fill_names: Callable[[], Collection[str] | None] = lambda: None  # the columns of the fill's rows, if it has any

    def absent(self, names: Collection[str]) -> set[str]:
        """Those that the rows or the fill are known to lack."""
        known = [each for each in (self.names, self.fill_names()) if each] if names else []
        return {name for name in names if any(name not in each for each in known)}

    def column(self, name: str) -> pa.ChunkedArray | None:
        return self.read(name) if self.read and name in self.names else None


@dataclass(frozen=True)
class Fetched:
    """All that is frozen of a model, as one file, and how to load that."""

    content: bytes
    spec: ModelSpec
    uri: str | None = None  # in a registry, with its alias resolved
    features: Sequence[str] = ()  # for a file that stores no names


@dataclass(frozen=True)
class Saved:
    """A model's file."""

    content: bytes
    frozen: bool  # then it has been loaded before, and its hash has been checked
    # Given for a model that may use whatever lies in its own folder. These sources take the place of those there.
    in_place: Mapping[str, bytes] | None = None


class NamelessModel(JobRefused):
    """Neither the model nor the job names the features."""


class UnknownLevels(JobRefused):
    """Neither the model nor the job says which category each code stands for."""

    features: Sequence[str] = ()


class UnknownRounds(JobRefused):
    """Neither the model nor the job says how many of its boosting rounds count."""


class UnknownSentinel(JobRefused):
    """Neither the model nor the job says whether a number in the data meant `missing` in training."""

    value = 0.0


@dataclass(frozen=True)
class Rows:
    """Rows as numbers, one column for each of the model's features. A category is its code."""

    values: np.ndarray  # (rows, features)
    offset: np.ndarray | None = None  # (rows,)
    problems: dict[int, str] = field(default_factory=dict)  # why the model cannot take a row
    codings: tuple["Coding", ...] = ()  # the way back to typed columns, for a model that takes a frame
    keys: np.ndarray | None = None  # (rows,): a hash of each row's values, to seed its draws
    given: "pd.DataFrame | None" = None  # the same rows as the user's code would pass them, for the check
    sides: tuple["Rows", ...] = ()  # for a model that is made of others: how each codes its own, with no rows

    def __len__(self) -> int:
        return len(self.values)

    def take(self, chosen: np.ndarray | slice) -> "Rows":
        offset, keys = (None if array is None else array[chosen] for array in (self.offset, self.keys))
        given = None if self.given is None else self.given.iloc[chosen].reset_index(drop=True)
        return Rows(self.values[chosen], offset, {}, self.codings, keys, given, self.sides)

    def holding(self, values: np.ndarray) -> "Rows":
        """Other rows in the same coding, with no offset."""
        return Rows(values, codings=self.codings, sides=self.sides)


@dataclass(frozen=True)
class Reading:
    """The job's output, at an offset of 0, as shapjobs understands it."""

    margins: Margins
    head: Head
    scores: Sequence[Score]  # from which both were made


class Model(ABC):
    """A model that reads numbers and coded categories."""

    library: str  # the module whose version must agree between driver and workers
    dtype: type[np.floating] = np.float32  # the precision in which the library compares inputs
    takes_infinity = True
    takes_missing = True
    unseen_code: float | None = None  # what a new category becomes; None sets its row aside
    takes_frames = False  # whether it gets pandas' own types, and may tell them apart
    absent_is_missing = False  # in a sparse matrix; otherwise 0
    holds_gil = False  # then threads are of no use
    adds_offset = False  # whether `score` takes a row's offset into account
    has_response = True
    knows_its_kind = True  # whether `has_probability` tells a classifier
    has_cover = True  # whether its trees say how much training data took each branch
    raw_scale = "raw"  # or "probability", for a model that has nothing else
    link: Link | None = None  # where it is known how the response comes from a margin
    jitter = 1e-14  # by what share the same row's prediction may vary with its place in a batch

    def __init__(self, spec: ModelSpec, features: Sequence[str], outputs: Sequence[object]) -> None:
        self.spec = spec
        self.features = tuple(features)
        self.outputs = output_names(outputs)
        self.classes = [str(each) for each in outputs] if len(outputs) > 1 else ["0", "1"]  # if it is a classifier
        self.levels: dict[str, pa.Array] = {}  # the categories behind the codes, where they are known
        self.categorical: set[str] = set()
        self.has_probability = False
        self.reading: Reading | None = None
        self.obstacle: str | None = None  # why it has no reading
        self.forms: dict[str, Form] = {}  # of columns that came from a frame in memory
        self.repack: Callable[[pd.DataFrame], Any] | None = None  # into the container that those came in
        self.imports: Imports | None = None  # of a model that brings code

    @abstractmethod
    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        """The library's own output, of shape (rows, outputs): raw, or on the scale of the label.

        Where the rows have `given`, it comes from the user's own object on those, and from none of our numbers.
        """

    @abstractmethod
    def as_given(self, table: pa.Table, rows: Rows, own: "pd.DataFrame | None") -> "pd.DataFrame | None":
        """The `given` of the rows that were encoded from `table`. `own` is the user's frame, if there is one."""

    def describe(self, linked: bool) -> list[Score]:
        """What `score` returns, in terms of trees and of terms in one column."""
        raise NotUnderstood(self.obstacle)

    @property
    def reported(self) -> tuple[str, ...]:
        """The outputs that a result has. Only a loss is solved as other outputs than these."""
        return ("value",) if self.spec.output == "loss" else self.outputs

    def scorers(self, rows: Rows) -> list[tuple["Model", Rows]]:
        """The user's own models within this one, each with its view of these rows."""
        return [(self, rows)]

    def check_assumptions(self, typical_rows: Callable[[], pa.Table]) -> None:
        """Refuse a job that leaves open something on which the values depend. A frozen job is not asked again."""
        return None

    @property
    def scored_class(self) -> str | None:
        """The class that the one output of a binary classifier is for."""
        classifies = self.knows_its_kind and (self.has_probability or not self.has_response)
        return self.classes[-1] if classifies and len(self.outputs) == 1 else None

    @property
    def gives_probability(self) -> bool:
        """Whether the job's output is one, before any points."""
        if self.spec.output == "raw":
            return self.raw_scale == "probability"
        is_link_of_margin = self.spec.output == "response" and self.knows_its_kind and self.has_probability
        return self.spec.output == "probability" or is_link_of_margin

    def calibrate(self, rows: Rows) -> None:
        """It is shown the fill's rows before it is asked about any."""
        return None

    @property
    def scale(self) -> Scale:
        return Scale(self.spec, self.link, self.raw_scale)

    @property
    def log_odds_are_raw(self) -> bool:
        return self.link is not None and self.link.kind == "sigmoid"

    def predict(self, rows: Rows) -> np.ndarray:
        """What the job explains, as float64."""
        scale, offset = self.scale, None if self.adds_offset else rows.offset
        if offset is not None and scale.offset_link == "sigmoid":
            return scale.from_log_odds(self._log_odds(rows), offset)
        scores = self._log_odds(rows) if self.spec.output == "log_odds" else self.score(rows, self.spec.output != "raw")
        scores = scale.in_points(scores.astype(np.float64, copy=False))
        return scores if offset is None else scale.shifted(scores, offset)

    def _log_odds(self, rows: Rows) -> np.ndarray:
        """From the margin where there is one, since a probability near 1 has lost most of its digits."""
        if self.link and self.log_odds_are_raw:
            scores = self.link.factor * self.score(rows, False)
        else:
            scores = log_odds(self.score(rows, True))
        self.check_outputs()
        return scores

    def rounding(self, predictions: np.ndarray) -> np.ndarray:
        """What log-odds may have lost if they were worked out from a float32 probability."""
        if self.spec.output != "log_odds" or self.log_odds_are_raw:
            return np.zeros((1, predictions.shape[1]))
        return ROUNDING * abs(self.scale.factor) * (1 + np.exp(self.scale.from_points(predictions)))

    def check_outputs(self) -> None:
        if len(self.features) > MAX_FEATURES or len(self.features) * len(self.outputs) > MAX_VALUES:
            raise JobRefused(
                f"the model has {len(self.features):,} features and {len(self.outputs):,} outputs. The limits are "
                f"{MAX_FEATURES:,} features, and {MAX_VALUES:,} features times outputs."
            )
        if self.spec.output == "log_odds" and len(self.outputs) > 1:
            raise JobRefused(
                f"model.output is log_odds, which needs two classes, but this model has {len(self.outputs)} outputs. "
                "Use output: probability or raw."
            )

    def read(self) -> None:
        """Set `reading`, or else `obstacle`."""
        self._read_from(lambda: [self.scale.in_points(score) for score in self._describe_output()])

    def _read_from(self, describe: Callable[[], Sequence[Score]]) -> None:
        try:
            head = Head(scores := describe())
            self.reading, self.obstacle = Reading(Margins(head.margins), head, scores), None
        except NotUnderstood as obstacle:
            self.give_up_reading(str(obstacle))

    def give_up_reading(self, obstacle: str) -> None:
        self.reading, self.obstacle = None, obstacle

    def _describe_output(self) -> list[Score]:
        scores = self.describe(self.spec.output != "raw")
        return list(map(logit, scores)) if self.spec.output == "log_odds" else scores

    @property
    def sums_trees(self) -> bool:
        return self.reading is not None and self.reading.margins.only_trees and self.reading.head.affine

    @property
    def reads(self) -> np.ndarray:
        """False for each feature that provably never changes a prediction."""
        count = len(self.features)
        return self.reading.margins.reads(count) if self.reading else np.ones(count, np.bool_)

    def coded(self, rows: Rows) -> np.ndarray:
        """True for each feature whose numbers are codes, with no order or distance."""
        levelled = [coding.levels is not None for coding in rows.codings] or False
        return np.array([name in self.categorical for name in self.features]) | levelled

    def encode(self, table: pa.Table, like: Rows | None = None) -> Rows:
        """Bind columns by name and convert them by the library's rules. Codes mean what they do in `like`."""
        values = np.empty((len(self.features), table.num_rows), self.dtype)
        problems: dict[int, str] = {}
        for name, numbers in zip(self.features, values, strict=True):
            numbers[:] = self._encode_column(table[name], name, problems)
            if self.spec.missing is not None:
                numbers[numbers == self.dtype(self.spec.missing)] = np.nan
            self._screen(numbers, name, problems)
        return Rows(values.T, self._offset(table, problems), problems)

    def _screen(self, numbers: np.ndarray, name: str, problems: dict[int, str]) -> None:
        if not self.takes_infinity:
            note(problems, np.isinf(numbers), f"{name!r} is infinite, or too large for the model")
        if not self.takes_missing:
            note(problems, np.isnan(numbers), f"{name!r} is missing, and the model takes no missing values")

    def _encode_column(self, column: pa.ChunkedArray, name: str, problems: dict[int, str]) -> np.ndarray:
        if name not in self.levels:
            return as_numbers(column, name, self.dtype)
        codes, unseen = as_codes(column, name, self.levels[name])
        if self.unseen_code is not None:
            return np.where(unseen, self.unseen_code, codes)
        for row, value in zip(np.flatnonzero(unseen), column.filter(unseen).to_pylist(), strict=True):
            problems.setdefault(int(row), f"{name!r} has the category {value!r}, which the model has not seen")
        return codes

    def _offset(self, table: pa.Table, problems: dict[int, str]) -> np.ndarray | None:
        name = self.spec.offset_column
        if name is None or name not in table.column_names:  # a background has no offsets
            return None
        offset = as_numbers(table[name], name)
        note(problems, ~np.isfinite(offset), f"the offset {name!r} is missing or infinite")
        return offset


def output_names(outputs: Sequence[object]) -> tuple[str, ...]:
    return tuple(map(str, outputs)) if len(outputs) > 1 else ("value",)


def note(problems: dict[int, str], faulty: np.ndarray, reason: str) -> None:
    for row in np.flatnonzero(faulty):
        problems.setdefault(int(row), reason)


def feature_names(spec: ModelSpec, stored: Sequence[str] | None, count: int | None) -> list[str]:
    """Names come from the model or the job, never from the order of the data's columns."""
    if stored and spec.features and list(stored) != spec.features:
        raise JobRefused(f"model.features differs from the names in the model: {listed(stored)}. Remove it.")
    names = list(stored or spec.features or [])
    if not names:
        inputs = f"{count} inputs" if count else "inputs"
        raise NamelessModel(f"the model stores no feature names. List its {inputs}, in order, in model.features.")
    if count is not None and len(names) != count:
        raise JobRefused(f"model.features has {len(names)} names, but the model takes {count} inputs.")
    return names


def with_spaces(stored: Sequence[str], known: Collection[str]) -> list[str]:
    """LightGBM saves a space in a name as an underscore. These are its names as the `known` ones spell them."""
    spelled: dict[str, list[str]] = {}
    for name in known:
        spelled.setdefault(name.replace(" ", "_"), []).append(name)
    for name in stored:
        if len(spelled.get(name, [])) > 1:
            raise JobRefused(f"the feature {name!r} may be {listed(spelled[name])}. List all in model.features.")
    return [spelled.get(name, [name])[0] for name in stored]


def plain_label(label: object) -> str:
    """1, 1.0, True and "1" are one label."""
    text = {"true": "1", "false": "0"}.get(str(label).lower(), str(label))
    return text.removesuffix(".0") if text.removesuffix(".0").lstrip("-").isdecimal() else text
