"""Decides what a day that keeps its own model takes from today's job."""

from shapjobs.config.reasons import ReasonsSpec, Texts
from shapjobs.config.settings import Settings
from shapjobs.output.store.records import Recipe


def as_redone(recipe: Recipe, today: Settings) -> Recipe:
    """Return the recipe with which a day is redone with its own model.

    It takes `reasons.exclude`, `bad_rows` and `keep_features` from today's job, and keeps its other settings.
    """
    published = Settings.from_stored(recipe.settings)
    reasons = published.reasons
    if reasons and today.reasons:
        reasons = _with_neutral_texts(_with_exclusions(reasons, recipe, today), today.reasons)
    of_today = {"bad_rows": today.input.bad_rows, "keep_features": today.input.keep_features}
    return _with_sections(recipe, input=published.input.model_copy(update=of_today), reasons=reasons)


def with_jobs_reasons(recipe: Recipe, today: Settings) -> Recipe:
    """Return a day's recipe with the job's `reasons` and `monitor`, limited to the recipe's players."""
    reasons = today.reasons and _with_exclusions(today.reasons.for_players(recipe.players), recipe, today)
    return _with_sections(recipe, reasons=reasons, monitor=today.monitor.for_players(recipe.players))


def _with_sections(recipe: Recipe, **sections: object) -> Recipe:
    settings = Settings.from_stored(recipe.settings).model_copy(update=sections)
    return recipe.model_copy(update={"settings": settings.to_stored()})


def _with_exclusions(reasons: ReasonsSpec, recipe: Recipe, today: Settings) -> ReasonsSpec:
    """Add today's exclusions, matched by their input columns, since the day may have other codes and groups."""
    assert today.reasons is not None
    banned = {column for name in today.reasons.excluded_features for column in today.players.groups.get(name, [name])}
    players = [name for name, columns in recipe.players.items() if name in banned or banned.intersection(columns)]
    codes = [name for name in today.reasons.exclude if name in reasons.codes and name not in reasons.exclude]
    added = [name for name in players if name not in reasons.excluded_features]
    return reasons.model_copy(update={"exclude": [*reasons.exclude, *codes, *added]})


def _with_neutral_texts(reasons: ReasonsSpec, today: ReasonsSpec) -> ReasonsSpec:
    """Fill in `otherwise` where a text from before format 5 lacks it, from today's code of the same name."""
    codes = dict(reasons.codes)
    for name, code in reasons.codes.items():
        if isinstance(code.text, Texts) and not code.text.otherwise and name in today.codes:
            text = code.text.model_copy(update={"otherwise": today.codes[name].texts(name)[0]})
            codes[name] = code.model_copy(update={"text": text})
    return reasons.model_copy(update={"codes": codes})
