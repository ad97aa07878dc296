"""Downloads a run's model or a registered model, with MLflow's own client."""

import os
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from shapjobs.errors import JobRefused, NotReady, gist, is_outage, needs_extra, without_credentials
from shapjobs.storage.local import LocalLocation

_TRANSIENT_ERRORS = ("INTERNAL_ERROR", "TEMPORARILY_UNAVAILABLE", "REQUEST_LIMIT_EXCEEDED")


def client_library() -> ModuleType:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    with needs_extra("this model", "mlflow"):
        import mlflow

    return mlflow


@contextmanager
def downloaded(uri: str) -> Iterator[tuple[LocalLocation, str]]:
    """Yield a temporary copy of a model's folder, and a URI that will always name the same model."""
    mlflow = client_library()
    if not (mlflow.is_tracking_uri_set() or os.environ.get("MLFLOW_REGISTRY_URI")):  # or it would make a new store here
        raise JobRefused(f"{uri}: set MLFLOW_TRACKING_URI to the server or the store that has this model.")
    with tempfile.TemporaryDirectory(prefix="shapjobs-model-") as temporary:
        try:
            resolved = _pin_version(mlflow, uri)
            folder = mlflow.artifacts.download_artifacts(resolved, dst_path=temporary)
        except Exception as error:  # each store has exceptions of its own
            server_failed = getattr(error, "error_code", "") in _TRANSIENT_ERRORS and "API request" in str(error)
            refusal = NotReady if is_outage(error) or server_failed else JobRefused
            raise refusal(f"{uri}: MLflow: {without_credentials(gist(error))}") from None
        yield LocalLocation(folder.rstrip("/")), resolved


def _pin_version(mlflow: Any, uri: str) -> str:
    """Replace an alias, a stage or `latest` in a registry URI with its version number. Keep any other URI."""
    match = re.fullmatch(r"models:/([^/@]+)([/@])([^/]+)/?", uri)
    if not match:
        return uri
    (name, separator, label) = match.groups()
    client = mlflow.MlflowClient()
    if separator == "@":
        return f"models:/{name}/{client.get_model_version_by_alias(name, label).version}"
    if label.isdecimal():
        return f"models:/{name}/{label}"
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # stages are deprecated, but still in use
        versions = client.get_latest_versions(name, None if label.lower() == "latest" else [label])
    if not versions:
        raise LookupError(f"the model has no version in the stage {label!r}")
    return f"models:/{name}/{max(int(registered.version) for registered in versions)}"
