"""What a day that keeps its own model takes from today's job."""

from collections.abc import Callable

from shapjobs.config.monitoring import MonitorSettings
from shapjobs.config.reasons import ReasonsSpec
from shapjobs.config.settings import Settings
from shapjobs.store.records import Recipe

_OPPOSITE = {"higher": "lower", "lower": "higher"}


def with_todays_rules(recipe: Recipe, today: Settings, named: bool, has_columns: Callable[[list[str]], bool]) -> Recipe:
    """Any day obeys today's `exclude` and `bad_rows`. One that is `named` takes all of `reasons` and `monitor`."""
    own = Settings.from_stored(recipe.settings)
    sections = {
        "input": own.input.model_copy(update={"bad_rows": today.input.bad_rows}),
        "reasons": _todays_reasons(recipe, own, today) if named else _without_excluded(recipe, own, today),
        "monitor": _todays_monitor(recipe, own, today, has_columns) if named else own.monitor,
    }
    return recipe.model_copy(update={"settings": own.model_copy(update=sections).to_stored()})


def _todays_reasons(recipe: Recipe, own: Settings, today: Settings) -> ReasonsSpec | None:
    if today.reasons is None:
        return None
    if len(recipe.outputs) > 1 and today.reasons.output not in recipe.outputs:
        return _without_excluded(recipe, own, today)
    reasons = _with_exclusions(today.reasons.for_players(recipe.players), recipe, today)
    if _points_fall(own) != _points_fall(today):  # `adverse` speaks of today's score, which runs the other way
        reasons = reasons.model_copy(update={"adverse": _OPPOSITE[reasons.adverse]})
    return reasons


def _without_excluded(recipe: Recipe, own: Settings, today: Settings) -> ReasonsSpec | None:
    return own.reasons and _with_exclusions(own.reasons, recipe, today)


def _with_exclusions(reasons: ReasonsSpec, recipe: Recipe, today: Settings) -> ReasonsSpec:
    """By the columns behind them, since the day may have other codes and groups than today's."""
    if today.reasons is None:
        return reasons
    banned = {column for name in today.reasons.excluded_features for column in today.players.groups.get(name, [name])}
    players = [name for name, columns in recipe.players.items() if name in banned or banned.intersection(columns)]
    codes = [name for name in today.reasons.exclude if name in reasons.codes and name not in reasons.exclude]
    added = [name for name in players if name not in reasons.excluded_features]
    return reasons.model_copy(update={"exclude": [*reasons.exclude, *codes, *added]})


def _points_fall(job: Settings) -> bool:
    return job.model.points is not None and job.model.points.factor < 0


def _todays_monitor(
    recipe: Recipe, own: Settings, today: Settings, has_columns: Callable[[list[str]], bool]
) -> MonitorSettings:
    monitor = today.monitor.for_players(recipe.players)
    if monitor.segments != own.monitor.segments and not has_columns(monitor.segments):
        return monitor.model_copy(update={"segments": own.monitor.segments})
    return monitor
