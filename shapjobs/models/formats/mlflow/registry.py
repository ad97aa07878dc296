"""Ask MLflow's own client for a run's or a registered model."""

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

_PASSING = ("INTERNAL_ERROR", "TEMPORARILY_UNAVAILABLE", "REQUEST_LIMIT_EXCEEDED")


def client_library() -> ModuleType:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    with needs_extra("this model", "mlflow"):
        import mlflow

    return mlflow


@contextmanager
def downloaded(uri: str) -> Iterator[tuple[LocalLocation, str]]:
    """Give a temporary copy of a model's folder, and a URI that will always name the same model."""
    mlflow = client_library()
    if not (mlflow.is_tracking_uri_set() or os.environ.get("MLFLOW_REGISTRY_URI")):  # or it would make a new store here
        raise JobRefused(f"{uri}: set MLFLOW_TRACKING_URI to the server or the store that has this model.")
    with tempfile.TemporaryDirectory(prefix="shapjobs-model-") as temporary:
        try:
            resolved = _resolved(mlflow, uri)
            folder = mlflow.artifacts.download_artifacts(resolved, dst_path=temporary)
        except Exception as error:  # each store has exceptions of its own
            server_failed = getattr(error, "error_code", "") in _PASSING and "API request" in str(error)
            refusal = NotReady if is_outage(error) or server_failed else JobRefused
            raise refusal(f"{uri}: MLflow: {without_credentials(gist(error))}") from None
        yield LocalLocation(folder.rstrip("/")), resolved


def _resolved(mlflow: Any, uri: str) -> str:
    found = re.fullmatch(r"models:/([^/@]+)([/@])([^/]+)/?", uri)
    if not found:
        return uri
    (name, sign, label) = found.groups()
    client = mlflow.MlflowClient()
    if sign == "@":
        return f"models:/{name}/{client.get_model_version_by_alias(name, label).version}"
    if label.isdecimal():
        return f"models:/{name}/{label}"
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # stages are deprecated, but still in use
        versions = client.get_latest_versions(name, None if label.lower() == "latest" else [label])
    if not versions:
        raise LookupError(f"the model has no version in the stage {label!r}")
    return f"models:/{name}/{max(int(registered.version) for registered in versions)}"
