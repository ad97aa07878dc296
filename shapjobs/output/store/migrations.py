"""Brings a record of any released format up to date as it is read. Files are never rewritten."""

import datetime as dt
import zoneinfo
from collections.abc import Callable
from typing import Any

Fields = dict[str, Any]

_ALERTS_OF_1 = {"psi": 0.25, "ndcg": 0.9, "beyond_usual": 1.5}  # the default thresholds of format 1


def _from_1(fields: Fields) -> Fields:
    """Update format 1, which held the whole job and named its partition `day`. Only its manifests outlive a run."""
    if "recipe" in fields:
        job = fields["recipe"].pop("job")
        fields["recipe"]["settings"] = {key: job[key] for key in job if key not in ("name", "cluster", "schedule")}
        sections = job["input"], job["model"], job["output"], job["fill"].get("background")
        for section in filter(None, sections):
            section.pop("path", None)
        alerts = job["monitor"]["alerts"]  # it did not say which thresholds the job had stated
        job["monitor"]["alerts"] = {key: value for key, value in alerts.items() if _ALERTS_OF_1.get(key) != value}
        fields["partition"] = fields.pop("day") or "all"
    return fields


def _from_2(fields: Fields) -> Fields:
    """Update format 2, in which only the checksum differs."""
    return fields


def _from_3(fields: Fields) -> Fields:
    """Update format 3, which left some defaults unsaid and kept the other models inside the first one's recipe."""
    if "recipe" in fields:
        first = fields.pop("recipe")
        fields["recipes"] = [first, *first.pop("others", [])]
    if "fits_ids" in fields:
        fields["fits_ids"] = list(fields["fits_ids"].values())
    for recipe in fields.get("recipes", []):
        recipe["version"] = recipe.get("version") or None
        for model in filter(None, (recipe, recipe.get("minus"))):
            model["in_place"] = bool(model.get("origin"))
        settings = recipe["settings"]
        if settings.get("reasons") is not None:
            settings["reasons"].setdefault("adverse", "higher")
        alerts = settings.get("monitor", {}).get("alerts", {})
        if alerts.keys() & _ALERTS_OF_1.keys():  # a threshold that the job stated was the whole rule
            alerts["mode"] = "thresholds"
    return fields


def _from_4(fields: Fields) -> Fields:
    """Update format 4, which did not say whether a day was explained early. A run's id begins with its time in UTC."""
    day = str(fields.get("partition")).rpartition("=")[2]
    if "published_at" in fields and day != "all":
        zone = zoneinfo.ZoneInfo(fields["recipes"][0]["settings"]["input"].get("timezone") or "UTC")
        started = dt.datetime.fromisoformat(fields["run_id"].partition("-")[0] + "Z")
        fields["early"] = started.astimezone(zone).date() < dt.date.fromisoformat(day)
    return fields


_STEPS: list[Callable[[Fields], Fields]] = [_from_1, _from_2, _from_3, _from_4]
FORMAT_VERSION = len(_STEPS) + 1


def migrated(fields: Fields) -> Fields:
    for step in _STEPS[fields["format_version"] - 1 :]:
        fields = step(fields)
    return fields | {"format_version": FORMAT_VERSION}
