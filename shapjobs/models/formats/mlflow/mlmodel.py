"""What a model's `MLmodel` file says."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from shapjobs.errors import JobRefused

_FLAVOURS = ("xgboost", "lightgbm", "catboost", "onnx", "sklearn")
_PICKLES = (".pkl", ".skops", ".joblib")


class Native(NamedTuple):
    format: str
    file: str
    code: str | None  # the folder of the modules that were logged with it


@dataclass(frozen=True)
class MLmodel:
    flavours: dict[str, dict[str, Any]]
    inputs: list[dict[str, Any]]  # of the signature

    @classmethod
    def parse(cls, content: bytes, where: str) -> "MLmodel":
        try:
            keys = yaml.safe_load(content)
            flavours = {name: dict(each) for name, each in keys["flavors"].items()}
            return cls(flavours, list(map(dict, json.loads((keys.get("signature") or {}).get("inputs") or "[]"))))
        except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError):
            raise JobRefused(f"{where}: its MLmodel file is damaged.") from None

    @property
    def features(self) -> list[str]:
        """Empty unless the signature names columns."""
        named = all(each.get("name") is not None and each.get("type") != "tensor" for each in self.inputs)
        return [str(each["name"]) for each in self.inputs] if named else []

    @property
    def optional(self) -> list[str]:
        return [str(each.get("name")) for each in self.inputs if each.get("required") is False or each.get("optional")]

    def native(self, files: Collection[str]) -> Native | None:
        """None also where pyfunc has another loader, whose answers may not be that file's."""
        loader = self.flavours.get("python_function", {}).get("loader_module")
        for name in _FLAVOURS:
            flavour = self.flavours.get(name, {})
            file = str(flavour.get("pickled_model") or flavour.get("data"))
            if file in files and loader in (None, f"mlflow.{name}"):
                return Native("sklearn" if file.endswith(_PICKLES) else name, file, flavour.get("code"))
        return None
