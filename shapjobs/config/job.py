"""What a job may say. Each class is one section of the job file."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from shapjobs.config.monitoring import MonitorSpec, ReasonsSpec
from shapjobs.config.operations import ClusterSpec, ScheduleSpec
from shapjobs.config.section import Address, Names, Scalar, Section, Value, Zone, as_list, plain

MAX_SAMPLES = 10_000_000
VERSION = "{version}"
REGISTRY_SCHEMES = ("models:/", "runs:/")
SOURCE_COLUMNS = ("source_file", "source_row")  # identify a row where the job names no keys

FILL_CHOICES = """\
A Shapley value depends on what stands in for a missing input, so the job must declare it. Choose one:
  fill: {kind: interventional, background: {path: train}}
      Why does this row differ from these background rows? The usual choice.
  fill: {kind: reference, reference: {feature: value, ...}}
      Why does it differ from this one row?
  fill: {kind: conditional, estimator: forest, background: {path: train}}
      What does each input reveal about the prediction? Proxies of other inputs earn credit too.
  fill: {kind: path_dependent}
      Why does it differ from the training data, as the trees' cover records it? Needs no data."""


def _as_renames(value: Any) -> Any:
    value = as_list(value)
    if not isinstance(value, list):
        return value
    renames: dict[str, Any] = {}
    for item in value:
        renames.update(item if isinstance(item, dict) else {str(item): item})
    return renames


def _as_alternatives(filters: Any) -> Any:
    """As in pyarrow: a flat list of conditions is one alternative."""
    if not isinstance(filters, list | tuple) or not filters:
        return filters
    first = filters[0]
    if isinstance(first, str):
        return [[filters]]
    return [filters] if isinstance(first, list | tuple) and first and isinstance(first[0], str) else filters


Operator = Literal["=", "==", "!=", "<", "<=", ">", ">=", "in", "not in"]
Condition = tuple[str, Operator, Annotated[Scalar | list[Scalar], BeforeValidator(plain)]]
Filters = Annotated[
    list[list[Condition]], BeforeValidator(_as_alternatives, Condition | list[Condition] | list[list[Condition]])
]


class BadRows(Section):
    max_fraction: float = Field(0, ge=0, le=1)
    """The share of rows that may be set aside before the run fails."""


class IcebergTable(Section):
    catalog: str = "default"
    """Its name in pyiceberg's own settings."""
    table: str
    """With its namespace, as in risk.scores."""


class Data(Section):
    path: Address = ""
    """A Parquet file, a folder of them or a Delta table."""
    iceberg: IcebergTable | None = None
    """In place of `path`."""

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if ("path" in self.model_fields_set) == bool(self.iceberg):
            raise ValueError(
                "takes a `path` or `iceberg`, not both" if self.iceberg else "needs a `path`, or `iceberg`"
            )
        return self

    @property
    def address(self) -> str:
        return f"{self.iceberg.catalog}.{self.iceberg.table}" if self.iceberg else self.path


class InputSpec(Data):
    keys: Names = []
    """Columns that identify a row. Without them, rows carry source_file and source_row."""
    keep: Annotated[
        dict[str, str], BeforeValidator(_as_renames, str | list[str | dict[str, str]] | dict[str, str])
    ] = {}
    """Columns copied to the output. A mapping renames them."""
    date_column: str | None = Field(None, pattern=r"^[^\W_][\w -]*$", max_length=100)
    """Makes the job daily, and names the output's partition. Without `date_from`, the input's too."""
    date_from: Names = []
    """The column or partition that holds a date, a timestamp or such a text; or three, for year, month and day."""
    timezone: Zone | None = None
    """Where a day begins, for timestamps that are instants. The default is UTC."""
    ready_marker: str | None = Field(None, pattern=r"^[^/]+$")
    """A file, such as _SUCCESS, without which a folder of input has not yet arrived."""
    filters: Filters = []
    """Only rows that pass are explained."""
    bad_rows: BadRows = BadRows()

    @property
    def output_keys(self) -> dict[str, str]:
        """Each key's name in the output, by its name in the input. The day is only in the folder's name."""
        return self._in_output(self.keys or SOURCE_COLUMNS)

    @property
    def output_columns(self) -> dict[str, str]:
        """Likewise for the keys and the kept columns."""
        return self.output_keys | self._in_output(self.keep)

    def _in_output(self, columns: Iterable[str]) -> dict[str, str]:
        names = {name: self.keep.get(name, name) for name in columns}
        the_day = self.date_column if self.date_from in ([], [self.date_column]) else None
        return {name: shown for name, shown in names.items() if not name == shown == the_day}

    @model_validator(mode="before")
    @classmethod
    def _days_have_a_name(cls, given: Any) -> Any:
        unnamed = isinstance(given, dict) and given.get("date_from") and not given.get("date_column")
        return given | {"date_column": "date"} if unnamed else given

    @model_validator(mode="after")
    def _one_source_of_days(self) -> Self:
        if len(self.date_from) not in (0, 1, 3):
            raise ValueError("`date_from` is one column, or three: [year, month, day]")
        if self.timezone and len(self.date_from) != 1:
            raise ValueError("`timezone` needs `date_from`, with one column of timestamps")
        return self

    @model_validator(mode="after")
    def _keys_tell_rows_apart(self) -> Self:
        if self.keys == [self.date_column]:
            raise ValueError("`keys` needs a column besides the `date_column`")
        return self


class MustMatch(Section):
    column: str
    """The input column that holds the score as production stored it."""
    output: str | None = None
    """Which class or target it holds, for a model with several."""
    tolerance: float = Field(1e-4, ge=0)
    """The largest difference allowed: absolute for scores below 1, relative above."""


class Points(Section):
    offset: float = Field(allow_inf_nan=False)
    factor: float = Field(allow_inf_nan=False)
    """Negative where more points mean less of the output, as on most credit scorecards."""

    @model_validator(mode="after")
    def _points_differ(self) -> Self:
        if not self.factor:
            raise ValueError("a `factor` of 0 gives every row the same points")
        return self


class ModelSpec(Section):
    path: Address
    format: Literal["xgboost", "lightgbm", "catboost", "onnx", "sklearn", "mlflow", "python"] | None = None
    """Needed for sklearn, mlflow and python, which run code. The others are recognised."""
    version_column: str | None = None
    """The column that says which model scored each row. Its value is put for {version} in `path`."""
    graph_output: str | None = None
    """For format onnx: the output to explain, where the graph has several of numbers."""
    output: Literal["raw", "probability", "log_odds", "response", "loss"] = "raw"
    """What to explain. log_odds is of a binary classifier's probability; response is after the model's link."""
    label_column: str | None = None
    """For output loss: the column of true labels. A row waits while its label is null."""
    loss: Literal["log", "squared"] | None = None
    """The default is log for a classifier, and otherwise squared. A function must say which."""
    minus: "ModelSpec | None" = None
    """Another model, whose output is subtracted. It takes this one's `output` and `points` unless it has its own."""
    points: Points | None = None
    """Explain offset + factor × the output."""
    function: str | None = None
    """For format python: the function in the file that takes a pandas DataFrame. The default is predict."""
    files: Names = []
    """For format python: files beside it that it reads or imports, to be frozen with it."""
    features: Names | None = None
    """The model's inputs in its own order, where it stores no names."""
    categories: dict[str, list[Value] | Literal["codes"]] = {}
    """A categorical feature's levels in the order of their codes, or `codes` if its column holds those."""
    missing: float | None = None
    """The number that meant 'missing' in training. XGBoost 2 and later do not save it."""
    gaps: dict[str, Literal["none", "nan", "na"]] = {}
    """What a column's gaps were in training, for a model that tells None, NaN and pandas' NA apart."""
    pickled_with: str | None = None
    """The other version of scikit-learn that saved the model, once you have checked that it predicts the same here."""
    iterations: Literal["best", "all"] | Annotated[int, Field(gt=0)] | None = None
    """The boosting rounds to use. The default is what the object that saved the model would use."""
    offset_column: str | None = None
    """The column of base margins or initial scores."""
    must_match: MustMatch | None = None
    """Fail if a stored score is not this model's."""

    def of_version(self, version: str) -> Self:
        return self.model_copy(update={"path": self.path.replace(VERSION, version)}) if version else self

    @property
    def levels(self) -> dict[str, list[Any]]:
        return {name: levels for name, levels in self.categories.items() if isinstance(levels, list)}

    @property
    def other_columns(self) -> dict[str, str]:
        """Those that it reads besides its features, and the key that names each."""
        named = {
            "version_column": self.version_column,
            "offset_column": self.offset_column,
            "label_column": self.label_column,
            "must_match": self.must_match and self.must_match.column,
            "minus.must_match": self.minus and self.minus.must_match and self.minus.must_match.column,
        }
        return {name: f"model.{key}" for key, name in named.items() if name}

    @model_validator(mode="after")
    def _loss_and_minus(self) -> Self:
        minus = self.minus
        if (self.output == "loss") != bool(self.label_column) or (self.loss and not self.label_column):
            raise ValueError("`output: loss` and `label_column` go together")
        if minus and (minus.minus or minus.version_column):
            raise ValueError("`minus` is one model, with no `minus` or `version_column` of its own")
        if minus and (minus.label_column or (self.label_column and minus.output != "raw")):
            raise ValueError("for a loss, `minus` takes this model's `output` and `label_column`; remove its own")
        if (minus or self.label_column) and (self.offset_column or (minus and minus.offset_column)):
            raise ValueError("an `offset_column` cannot be combined with `minus` or `output: loss`")
        return self

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        if (self.function or self.files) and self.format != "python":
            raise ValueError("`function` and `files` need format: python")
        if self.path and bool(self.version_column) != (VERSION in self.path):
            raise ValueError(f"`version_column` and {VERSION} in the `path` go together")
        if self.path.startswith(REGISTRY_SCHEMES) and self.format != "mlflow":
            raise ValueError("a model in MLflow needs `format: mlflow`, since loading it may run code")
        if any(name.startswith("/") or ".." in name.split("/") for name in self.files):
            raise ValueError("`files` must lie in the folder of the Python file, or below it")
        if self.offset_column and self.output == "probability":
            raise ValueError("an `offset_column` is added to the raw output; remove it, or use output: raw or response")
        return self


class Background(Data):
    rows: int | None = Field(None, gt=0)
    """Take a seeded sample of this many rows. The default is every row."""
    seed: int = Field(0, ge=0, lt=2**63)
    filters: Filters = []


class FillSpec(Section):
    kind: Literal["reference", "interventional", "conditional", "path_dependent", "causal"]
    estimator: Literal["matching", "gaussian", "copula", "forest"] | None = None
    """How a missing input is drawn given the known ones."""
    background: Annotated[
        Background | None,
        BeforeValidator(lambda given: {"path": given} if isinstance(given, str) else given, Background | str | None),
    ] = None
    reference: dict[str, Value] | Literal["zeros", "mean", "median"] | None = None

    order: list[Names] | None = Field(None, min_length=1)
    """For kind causal: the features in groups, causes before their effects."""
    confounded: list[bool] | None = None
    """For each group of `order`: whether its features depend on each other only through a hidden cause."""

    @property
    def reads_background(self) -> bool:
        if self.kind == "reference":
            return self.reference in ("mean", "median")
        return self.kind != "path_dependent"

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> Self:
        if self.kind == "reference" and self.reference is None:
            raise ValueError("needs `reference`: a mapping of feature to value, zeros, mean or median")
        if self.kind != "reference" and self.reference is not None:
            raise ValueError(f"kind {self.kind} takes no `reference`; remove it, or use kind: reference")
        if self.kind in ("conditional", "causal") and self.estimator is None:
            raise ValueError("needs an `estimator`: matching, gaussian, copula, or forest for mixed columns with gaps")
        if self.kind not in ("conditional", "causal") and self.estimator:
            raise ValueError(f"kind {self.kind} takes no `estimator`; remove it, or use kind: conditional")
        if self.reads_background and self.background is None:
            raise ValueError("needs a `background`: the rows that stand in for missing inputs")
        if self.background is not None and not self.reads_background:
            raise ValueError(f"this {self.kind} fill would ignore its `background`; remove it")
        return self

    @model_validator(mode="after")
    def _a_whole_order(self) -> Self:
        if self.kind != "causal" and (self.order or self.confounded):
            raise ValueError(f"kind {self.kind} takes no `order` or `confounded`; remove them, or use kind: causal")
        if self.kind == "causal" and not self.order:
            raise ValueError("needs an `order`, such as [[a], [b, c]]: causes before their effects")
        if self.order and len(self.confounded or ()) != len(self.order):
            raise ValueError(f"needs `confounded`: true or false for each of the {len(self.order)} groups of `order`")
        return self


class PlayersSpec(Section):
    groups: dict[str, Annotated[Names, Field(min_length=1)]] = {}
    """Columns that enter a coalition together and get one credit."""
    links: list[tuple[str, str]] | None = None
    """The pairs of players that can cooperate. They must connect all players."""


class InteractionsSpec(Section):
    top: Literal["all"] | Annotated[int, Field(gt=0)]
    """How many of each row's pairs to write, the strongest first."""


class MethodSpec(Section):
    kind: Literal["auto", "tree", "additive", "exact", "sampled"] = "auto"
    seed: int = Field(0, ge=0, lt=2**63)
    samples: int | None = Field(None, gt=0, le=MAX_SAMPLES)
    """Random orders for each row. The default is 400, or as few as give the same error."""
    target_std_error: float | None = Field(None, gt=0, allow_inf_nan=False)
    """Go on until every standard error of the row is at most this."""
    max_samples: int | None = Field(None, gt=0, le=MAX_SAMPLES)
    """Where a row stops short of its target. The default is 20,000."""
    memory_mb: int = Field(512, ge=1)
    """What one worker may keep of the tree solver's tables. The rest are rebuilt for each batch."""

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.samples and (self.target_std_error or self.max_samples):
            raise ValueError("give either `samples`, or `target_std_error` with `max_samples`")
        if self.max_samples and not self.target_std_error:
            raise ValueError("`max_samples` needs a `target_std_error`; for a fixed number, write `samples`")
        return self


class MirrorSpec(Section):
    format: Literal["delta"] = "delta"
    path: Address


class OutputSpec(Section):
    path: Address
    layout: Literal["nested", "wide"] = "nested"
    mirror: MirrorSpec | None = None
    """Each table also as a Delta table, at <path>/<table>."""
    keep_days: int | None = Field(None, gt=0, le=36_600)
    """How many days of the row-level tables to keep. The other tables stay."""


class Job(Section):
    """A shapjobs job."""

    name: str = Field(min_length=1, max_length=100)
    input: InputSpec
    model: ModelSpec
    fill: FillSpec
    """What stands in for a missing input. There is no default."""
    method: MethodSpec = MethodSpec()
    players: PlayersSpec = PlayersSpec()
    interactions: Annotated[
        InteractionsSpec | None,
        BeforeValidator(
            lambda given: {"top": given} if given == "all" else given, InteractionsSpec | Literal["all"] | None
        ),
    ] = None
    output: OutputSpec
    monitor: MonitorSpec = MonitorSpec()
    reasons: ReasonsSpec | None = None
    cluster: ClusterSpec = ClusterSpec()
    schedule: ScheduleSpec = ScheduleSpec()

    @model_validator(mode="after")
    def _days_to_keep(self) -> Self:
        if self.output.keep_days and not self.input.date_column:
            raise ValueError("output.keep_days needs a daily job. Set input.date_column or input.date_from")
        return self
