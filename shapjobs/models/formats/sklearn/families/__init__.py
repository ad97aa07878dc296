"""Describes the families of estimators. Every module here is imported, and CONTRIBUTING.md says how to add one."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
