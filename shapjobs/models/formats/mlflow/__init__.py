"""Reads a model in MLflow's layout: in a folder, a run or the registry.

Where `MLmodel` names a file of a format that shapjobs reads, that file is the model, and workers need no MLflow.
"""

from collections.abc import Mapping

from shapjobs.config.model import REGISTRY_SCHEMES, ModelSettings, ModelSpec
from shapjobs.errors import JobRefused, NotReady, gist, is_outage
from shapjobs.models.files import Examples, Fetched, ModelFile
from shapjobs.models.formats import with_onnx_weights
from shapjobs.models.formats.mlflow import registry
from shapjobs.models.formats.mlflow.mlmodel import MLmodel
from shapjobs.models.isolation.helpers import MAIN, pack
from shapjobs.models.model import Model
from shapjobs.storage.locate import locate
from shapjobs.storage.location import Location

_IGNORED_FILES = ("registered_model_meta", ".DS_Store")


def fetch(spec: ModelSpec) -> Fetched:
    """Read an MLflow model from its folder, run or registry, as the one file that will be frozen."""
    try:
        if not spec.path.startswith(REGISTRY_SCHEMES):
            return _from_folder(locate(spec.path), spec, None)
        with registry.downloaded(spec.path) as (folder, uri):
            return _from_folder(folder, spec, uri)
    except OSError as error:
        refusal = NotReady if is_outage(error) else JobRefused
        raise refusal(f"{spec.path}: cannot read the model: {error.strerror or gist(error)}.") from None


def _from_folder(folder: Location, spec: ModelSpec, uri: str | None) -> Fetched:
    """Return the model's native file, with any code or weights that it needs, or else the whole folder, packed."""
    folder = folder.parent if folder.name == "MLmodel" else folder
    names = [name for name in folder.files() if "__pycache__" not in name and not name.endswith(_IGNORED_FILES)]
    if "MLmodel" not in names:
        raise JobRefused(f"{spec.path}: there is no MLmodel file here. Name the folder that has one.")
    mlmodel = MLmodel.parse((folder / "MLmodel").read_bytes(), spec.path)
    native = mlmodel.native(names)
    if not native:
        return Fetched(pack(_contents(folder, names)), spec, uri=uri)
    content = (folder / native.file).read_bytes()
    code_folder = f"{native.code}/"
    native_spec = spec.model_copy(update={"format": native.format, "path": f"{spec.path}/{native.file}"})
    if native.format != "sklearn":
        content = with_onnx_weights(content, (folder / native.file).parent)
    elif code_files := sorted(
        name.removeprefix(code_folder) for name in names if native.code and name.startswith(code_folder)
    ):
        content = pack({**_contents(folder / code_folder, code_files), MAIN: content})
        native_spec = native_spec.model_copy(update={"files": code_files})
    return Fetched(content, native_spec, uri, mlmodel.features)


def _contents(folder: Location, names: list[str]) -> Mapping[str, bytes]:
    return {name: (folder / name).read_bytes() for name in names}


def load(file: ModelFile, spec: ModelSettings, examples: Examples) -> Model:
    from shapjobs.models.formats.mlflow.pyfunc import load_pyfunc

    return load_pyfunc(file, spec, examples)
