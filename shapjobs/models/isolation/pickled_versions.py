"""Refuses an estimator that another version of scikit-learn pickled, since it may load but predict differently."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from shapjobs.config.model import ModelSettings
from shapjobs.errors import JobRefused

# Pairs of (saving, loading) versions for which every tested estimator that loads also predicts the same.
_SAME_PREDICTIONS = {("1.8", "1.9")}


@contextmanager
def same_sklearn(spec: ModelSettings, frozen: bool) -> Iterator[None]:
    """Refuse an estimator of another version that the block unpickles. A `frozen` one has been checked before."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    if not frozen:
        refuse_other_versions([warning.message for warning in caught], spec)


def refuse_other_versions(messages: Sequence[Any], spec: ModelSettings) -> None:
    for message in messages:
        if type(message).__name__ != "InconsistentVersionWarning":
            continue
        saved, here = message.original_sklearn_version, message.current_sklearn_version
        pair = minor(saved), minor(here)
        if pair[0] not in (pair[1], minor(spec.pickled_with or "")) and pair not in _SAME_PREDICTIONS:
            raise JobRefused(
                f"it was pickled by scikit-learn {saved}, and this is {here}, in which it may predict other numbers. "
                f"{remedy(saved)}. If you have checked that it predicts the same, set model.pickled_with: {saved}"
            )


def minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def remedy(saved: str) -> str:
    return f"Install scikit-learn=={saved} beside shapjobs, or train it again"
