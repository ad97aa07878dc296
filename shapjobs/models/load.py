"""Loads a model with the right library, from a file or from an object in memory.

`fetch` reads the job's files, `open_fetched` loads them, and `open_model` does both. `load_model` loads bytes that are
already at hand, such as a frozen copy, and `adopt_model` wraps an object.
"""

import posixpath
import re
from collections.abc import Callable
from typing import Any

from shapjobs.config.model import ModelSettings, ModelSpec
from shapjobs.errors import JobRefused, NotReady, ShapjobsError, gist, is_outage, listed
from shapjobs.models.files import Examples, Fetched, ModelFile, NamelessModel
from shapjobs.models.formats import format_of, how_to_install, library, runs_code, with_onnx_weights, wrap
from shapjobs.models.formats.booster import with_one_margin
from shapjobs.models.isolation.helpers import MAIN, pack
from shapjobs.models.model import Model
from shapjobs.storage.locate import locate
from shapjobs.storage.location import Location

NO_EXAMPLES = Examples()


def open_model(
    spec: ModelSpec, examples: Examples = NO_EXAMPLES, is_frozen: Callable[[bytes], bool] = lambda _: False
) -> tuple[Model, Fetched]:
    """Read and load a model from the job's own path.

    A booster's file is first tried in another process, in case it crashes the library. That is skipped if `is_frozen`
    says that an earlier run has stored the same bytes.
    """
    fetched = fetch(spec)
    was_tried = not runs_code(fetched.spec.format) and is_frozen(fetched.content)
    return open_fetched(fetched, examples, frozen=was_tried), fetched


def fetch(spec: ModelSpec) -> Fetched:
    return library("mlflow").fetch(spec) if spec.format == "mlflow" else Fetched(_read_and_pack(spec), spec)


def open_fetched(fetched: Fetched, examples: Examples, frozen: bool = False, in_place: bool = False) -> Model:
    """Load a fetched model. One that is `in_place` may use any file in its folder, and so cannot be frozen."""
    no_overrides: dict[str, bytes] = {}
    file = ModelFile(fetched.content, fetched.spec.path, frozen, in_place=no_overrides if in_place else None)
    try:
        return load_model(file, fetched.spec, examples)
    except NamelessModel:  # The file stores no feature names, but an MLflow signature may have given them.
        if not fetched.features:
            raise
    return load_model(file, fetched.spec.model_copy(update={"features": list(fetched.features)}), examples)


def _read_and_pack(spec: ModelSpec) -> bytes:
    """Read a model's file, and join it with the other files that belong to it."""
    content = _read(spec.path)
    folder = locate(spec.path).parent
    if not spec.files:
        return with_onnx_weights(content, folder) if not runs_code(spec.format) else content
    files = {name: _read(str(folder / name)) for entry in spec.files for name in _files_in(folder, entry)}
    return pack(files | {MAIN: content})


def _files_in(folder: Location, entry: str) -> list[str]:
    """List the files that an entry of `model.files` stands for. It may name one, or a folder of them."""
    entry = posixpath.normpath(entry)
    below = () if (folder / entry).info() else (folder / entry).files()
    names = [posixpath.normpath(f"{entry}/{name}") for name in below if not re.search(r"(^|/)(\.|__pycache__/)", name)]
    return names or [entry]


def _read(path: str) -> bytes:
    try:
        return locate(path).read_bytes()
    except OSError as error:
        if isinstance(error, IsADirectoryError | FileNotFoundError) and (locate(path) / "MLmodel").info():
            raise JobRefused(f"{path}: an MLflow model needs `format: mlflow`, since it may run code.") from None
        refusal = NotReady if is_outage(error) else JobRefused
        raise refusal(f"{path}: cannot read the model: {error.strerror or gist(error)}.") from None


def load_model(file: ModelFile, spec: ModelSettings, examples: Examples = NO_EXAMPLES) -> Model:
    """Load a model's file with its own library, and turn whatever that raises into a refusal."""
    kind = str(spec.format)
    try:
        if not file.content:  # XGBoost aborts the process on an empty buffer
            raise JobRefused("the model file is empty.")
        kind = format_of(file.content, spec.format).name
        return _finish_loading(library(kind).load(file, spec.model_copy(update={"format": kind}), examples))
    except ShapjobsError as error:
        error.args = (f"{file.path}: {error}",)
        raise
    except ModuleNotFoundError as error:
        raise JobRefused(f"{file.path}: {how_to_install(error)}") from None
    except (TimeoutError, MemoryError) as error:
        raise NotReady(f"{file.path}: {gist(error)}. Run again when the machine has time and memory free.") from None
    except Exception as error:  # each library has its own ways to report a damaged file
        raise JobRefused(f"{file.path}: cannot be read as a model of format {kind}: {gist(error)}") from None


def adopt_model(model: Any, spec: ModelSettings, examples: Examples = NO_EXAMPLES) -> Model:
    """Wrap a model that is already in memory."""
    return _finish_loading(wrap(model, spec, examples))


def _finish_loading(model: Model) -> Model:
    """Turn a two-class softmax into one margin, check the job's keys against the model, and read its structure."""
    model = with_one_margin(model)
    for key in ("categories", "gaps"):
        unknown = set(getattr(model.spec, key)) - set(model.features)
        if unknown:
            raise JobRefused(f"model.{key} names {listed(sorted(unknown))}, which the model does not take.")
    if model.spec.graph_output and model.spec.format != "onnx":
        raise JobRefused("model.graph_output is only for ONNX models. Remove it.")
    _check_output(model)
    return model.with_structure()


def _check_output(model: Model) -> None:
    output = model.spec.output
    if output == "probability" and not model.has_probability:
        raise JobRefused("model.output is probability, but this model gives none. Use output: raw or response.")
    if output == "log_odds" and not model.has_probability:
        raise JobRefused("model.output is log_odds, but this model gives no probability. Use output: raw or response.")
    if output == "response" and not model.has_response:
        raise JobRefused("model.output is response, but this model predicts only labels. Use output: raw.")
    model.check_outputs()
    model.scale.check_offset()
