"""Reads what a model's `MLmodel` file says."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from shapjobs.errors import JobRefused

_FLAVOURS = ("xgboost", "lightgbm", "catboost", "onnx", "sklearn")
_PICKLES = (".pkl", ".skops", ".joblib")


class Native(NamedTuple):
    """Names a file in the model's folder that shapjobs can read without MLflow."""

    format: str
    file: str
    code: str | None  # the folder of the modules that were logged with it


@dataclass(frozen=True)
class MLmodel:
    flavours: dict[str, dict[str, Any]]
    inputs: list[dict[str, Any]]  # the input columns of the model's signature

    @classmethod
    def parse(cls, content: bytes, where: str) -> "MLmodel":
        try:
            keys = yaml.safe_load(content)
            flavours = {name: dict(flavour) for name, flavour in keys["flavors"].items()}
            return cls(flavours, list(map(dict, json.loads((keys.get("signature") or {}).get("inputs") or "[]"))))
        except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError):
            raise JobRefused(f"{where}: its MLmodel file is damaged.") from None

    @property
    def features(self) -> list[str]:
        """List the signature's column names, or nothing if any input is unnamed or a tensor."""
        named = all(column.get("name") is not None and column.get("type") != "tensor" for column in self.inputs)
        return [str(column["name"]) for column in self.inputs] if named else []

    @property
    def optional(self) -> list[str]:
        return [
            str(column.get("name"))
            for column in self.inputs
            if column.get("required") is False or column.get("optional")
        ]

    def native(self, files: Collection[str]) -> Native | None:
        """Find the model's file in a format that we read.

        Return None if there is none, or if a custom pyfunc loader might predict differently from that file.
        """
        loader = self.flavours.get("python_function", {}).get("loader_module")
        for name in _FLAVOURS:
            flavour = self.flavours.get(name, {})
            file = str(flavour.get("pickled_model") or flavour.get("data"))
            if file in files and loader in (None, f"mlflow.{name}"):
                return Native("sklearn" if file.endswith(_PICKLES) else name, file, flavour.get("code"))
        return None
