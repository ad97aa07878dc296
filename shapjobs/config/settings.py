"""The keys of a job that decide its tables, as the plain JSON that is stored with them.

A key that has its default is left out. So a new key changes nothing that is stored, until a job uses it.
"""

import json
from functools import lru_cache
from typing import Any

from pydantic import ValidationError

from shapjobs.config.job import Job
from shapjobs.errors import JobRefused

Settings = dict[str, Any]

_WHERE_AND_WHEN: Any = {
    **dict.fromkeys(("name", "cluster", "schedule"), True),
    "input": {"path", "iceberg"},
    "model": {"path": True, "minus": {"path"}},
    "fill": {"background": {"path", "iceberg"}},
    "output": {"path", "mirror", "keep_days", "keep_replaced_days"},
}


def settings_of(job: Job) -> Settings:
    settings = essential_settings(job)
    if minus := job.model.minus:  # its default is the other model's output, so even `raw` must be kept
        settings["model"]["minus"] |= minus.model_dump(mode="json", include={"output"}, exclude_unset=True)
    return settings


def essential_settings(job: Job) -> Settings:
    """Those by which a change is judged."""
    plain = job.model_copy(update={"monitor": job.monitor.model_copy(update={"webhook": None})})
    return json.loads(plain.model_dump_json(by_alias=True, exclude_defaults=True, exclude=_WHERE_AND_WHEN))


def job_of(settings: Settings) -> Job:
    """With no name and no paths."""
    return _parsed(json.dumps(settings))


@lru_cache(maxsize=16)  # most days share their settings
def _parsed(text: str) -> Job:
    keys = json.loads(text)
    for section in (
        keys["input"],
        keys["model"],
        keys["model"].get("minus"),
        keys["output"],
        keys["fill"].get("background"),
    ):
        if section is not None:
            section["path"] = ""
    try:
        return Job.model_validate(keys | {"name": "stored"})
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise JobRefused(
            f"a day was published by a later shapjobs: this one does not understand its {key}. Upgrade shapjobs."
        ) from None
