"""Defines the job file's `model` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from shapjobs.config.section import Address, Date, Names, Section, Value

VERSION = "{version}"
REGISTRY_SCHEMES = ("models:/", "runs:/")


def _as_text_mapping(pairs: Any) -> Any:
    return {str(label): str(other) for label, other in pairs.items()} if isinstance(pairs, dict) else pairs


def _parse_yaml_nan(number: Any) -> Any:
    return "nan" if str(number).lower() == ".nan" else number


NumberOrNan = Annotated[
    float | None, BeforeValidator(_parse_yaml_nan, json_schema_input_type=float | Literal["nan"] | None)
]


class MustMatch(Section):
    column: str
    """The input column that holds the score as production stored it."""
    output: str | None = None
    """Which class or target it holds, for a model with several."""
    tolerance: float = Field(1e-4, ge=0)
    """The largest difference allowed: absolute for scores below 1, relative above."""


class Points(Section):
    offset: float = Field(allow_inf_nan=False)
    """The points at an output of 0."""
    factor: float = Field(allow_inf_nan=False)
    """Negative where more points mean less of the output, as on most credit scorecards."""

    @model_validator(mode="after")
    def _points_differ(self) -> Self:
        if not self.factor:
            raise ValueError("a `factor` of 0 gives every row the same points")
        return self


class FirstDay(Section):
    first: Date | None = Field(None, alias="from")
    """In a list of models: the first day that this one scored."""


class ModelSettings(Section):
    format: Literal["xgboost", "lightgbm", "catboost", "onnx", "sklearn", "mlflow", "torch", "python"] | None = None
    """Needed for sklearn, mlflow, torch and python, which run code. The others are recognised."""
    version_column: str | None = None
    """The column that names each row's model. Its value is put for {version} in `path`, and in a background's."""
    graph_output: str | None = None
    """For format onnx: the output to explain, where the graph has several of numbers."""
    output: Literal["raw", "probability", "log_odds", "response", "loss"] = "raw"
    """What to explain. log_odds is of a binary classifier's probability; response is after the model's link."""
    label_column: str | None = None
    """For output loss: the column of true labels. A row waits while its label is null."""
    loss: Literal["log", "squared"] | None = None
    """The default is log for a classifier, and otherwise squared. A function must say which."""
    minus: "ModelSettings | None" = None
    classes: Annotated[dict[str, str], BeforeValidator(_as_text_mapping)] = {}
    """For minus: which of the other model's classes each of its own is, where their labels differ."""
    points: Points | None = None
    """Explain offset + factor × the output."""
    function: str | None = None
    """For format python: the function in the file that takes a pandas DataFrame. The default is predict."""
    files: Names = []
    """For formats python and sklearn: the files and folders beside it that it uses, to be frozen with it."""
    features: Names | None = None
    """The model's inputs in its own order, where it stores no names."""
    categories: dict[str, list[Value] | Literal["codes"]] = {}
    """A categorical feature's levels in the order of their codes, or `codes` if its column holds those."""
    missing: NumberOrNan = None
    """The number that meant 'missing' in training, or nan if none did. XGBoost 2 and later do not save it."""
    gaps: dict[str, Literal["none", "nan", "na"]] = {}
    """What a column's missing values were in training, for a model that tells None, NaN and pandas' NA apart."""
    pickled_with: str | None = None
    """The other version of scikit-learn that saved the model, once you have checked that it predicts the same here."""
    iterations: Literal["best", "all"] | Annotated[int, Field(gt=0)] | None = None
    """The boosting rounds to use. The default is what the object that saved the model would use."""
    offset_column: str | None = None
    """The column of base margins or initial scores."""
    must_match: MustMatch | None = None
    """Fail if a stored score is not this model's."""

    @property
    def levels(self) -> dict[str, list[Any]]:
        """Map each categorical feature to its levels, for the features whose levels the job lists."""
        return {name: levels for name, levels in self.categories.items() if isinstance(levels, list)}

    @property
    def other_columns(self) -> dict[str, str]:
        """Map each column that the model reads besides its features to the key that names it."""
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
        if self.function and self.format != "python":
            raise ValueError("`function` needs format: python")
        if self.files and self.format not in ("python", "sklearn"):
            raise ValueError("`files` needs format: python or sklearn")
        if any(name.startswith("/") or ".." in name.split("/") for name in self.files):
            raise ValueError("`files` must lie in the folder of the model's own file, or below it")
        if self.offset_column and self.output == "probability":
            raise ValueError("an `offset_column` is added to the raw output; remove it, or use output: raw or response")
        return self


class ModelPath(Section):
    path: Address
    """The saved model, or its MLflow URI."""


class ModelSpec(ModelSettings, ModelPath):
    minus: "ModelSpec | None" = None
    """Another model, whose output is subtracted. It takes this one's `output` and `points` unless it has its own."""

    def of_version(self, version: str | None) -> Self:
        return self.model_copy(update={"path": self.path.replace(VERSION, version)}) if version else self

    @model_validator(mode="after")
    def _path_fits(self) -> Self:
        if self.path and bool(self.version_column) != (VERSION in self.path):
            raise ValueError(f"`version_column` and {VERSION} in the `path` go together")
        if self.path.startswith(REGISTRY_SCHEMES) and self.format != "mlflow":
            raise ValueError("a model in MLflow needs `format: mlflow`, since loading it may run code")
        return self
