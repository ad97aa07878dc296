"""What a model's fitted steps remember of each column, which says how pandas held it in training."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import pandas as pd

from shapjobs.models.forms import Form
from shapjobs.models.reading.inputs import NotUnderstood
from shapjobs.models.sklearn.family import UNEXPECTED
from shapjobs.models.sklearn.owners import owners_after
from shapjobs.models.sklearn.wrappers import PIPELINES, children, class_name, transformers

Owners = list[int] | None  # the feature behind each column that goes into a step, if that is known


def forms_in_training(estimator: Any, features: Sequence[str]) -> dict[str, Form]:
    """An encoder lists the gaps that it met. Where it met none, an imputer says which it was meant to fill."""
    met: dict[int, list[Any]] = {}
    expected: dict[int, Form] = {}
    objects: set[int] = set()  # columns of objects other than text
    for step, owners in _steps(estimator, list(range(len(features))), list(features)):
        for owner, levels in zip(owners, getattr(step, "categories_", ()), strict=False):
            if getattr(levels, "dtype", None) == object:  # noqa: E721
                met.setdefault(owner, []).extend(level for level in levels if pd.isna(level))
                if not isinstance(levels[0], str) and not pd.isna(levels[0]):
                    objects.add(owner)
                if isinstance(levels[0], Decimal):
                    expected[owner] = Form(object, None)
            elif set(levels[:-1]) <= {0, 1} and pd.isna(levels[-1]):  # nullable booleans reach it as floats
                met.setdefault(owner, []).append(levels[-1])
        if getattr(getattr(step, "statistics_", None), "dtype", None) == object and pd.isna(step.missing_values):  # noqa: E721
            expected |= dict.fromkeys(owners, Form.with_gap(step.missing_values))
    for owner, gaps in met.items():
        if len(set(map(type, gaps))) > 1:
            expected[owner] = Form(sure=False)
        elif gaps:
            expected[owner] = Form(object, gaps[0]) if owner in objects else Form.with_gap(gaps[0])
    return {features[owner]: form for owner, form in expected.items()}


def _steps(part: Any, owners: Owners, features: list[str]) -> Iterator[tuple[Any, list[int]]]:
    names = list(map(str, vars(part).get("feature_names_in_", ())))
    if owners is None and names and set(names) <= set(features):
        owners = [features.index(name) for name in names]
    if owners is not None and len(owners) != vars(part).get("n_features_in_", len(owners)):
        owners = None
    if owners is not None:
        yield part, owners
    for inner, inner_owners in _inside(part, owners):
        if hasattr(inner, "__dict__"):
            yield from _steps(inner, inner_owners, features)


def _inside(part: Any, owners: Owners) -> Iterator[tuple[Any, Owners]]:
    if class_name(part) in PIPELINES:
        steps = transformers([step for _, step in part.steps])
        for step, following in zip(steps, [*steps[1:], None], strict=True):
            yield step, owners
            if following is not None:
                owners = _after(step, owners, getattr(following, "n_features_in_", None))
    elif hasattr(part, "_transformer_to_input_indices"):
        for name, inner, _ in part.transformers_:
            yield inner, owners and [owners[i] for i in part._transformer_to_input_indices[name]]
    elif hasattr(part, "estimators_features_"):
        for inner, columns in zip(part.estimators_, part.estimators_features_, strict=True):
            yield inner, owners and [owners[i] for i in columns]
    else:
        yield from ((inner, owners) for inner in children(part))


def _after(step: Any, owners: Owners, count: int | None) -> Owners:
    try:
        return owners and owners_after([step], owners, count)
    except (NotUnderstood, *UNEXPECTED):
        return None
