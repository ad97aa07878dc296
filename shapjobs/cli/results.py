"""Plans and finished runs, as text."""

from shapjobs.cli.terminal import say, say_fields, say_json
from shapjobs.errors import RunFailed
from shapjobs.inspection import Status, Verification
from shapjobs.outline import Outline
from shapjobs.result import DayResult, RunResult, alerts_in_words, stretches
from shapjobs.text import fill_in_words


def show_plan(plan: Outline, as_json: bool) -> None:
    if as_json:
        return say_json(plan)
    rounds = f", {plan.model_iterations} rounds" if plan.model_iterations else ""
    inputs = f"{plan.features} features" + f" as {plan.players} players" * (plan.players < plan.features)
    say(f"{plan.name}: the job is valid.")
    say_fields(
        {
            "model": f"{plan.model_format}{rounds}, {inputs}, {plan.outputs} {plan.scale} output(s)",
            "fill": f"{plan.fill} ({plan.fill_id}): {fill_in_words(plan.fill, plan.background_size)}",
            "method": f"{plan.method}: {plan.method_reason}",
            "strategy": plan.strategy,
            "work": f"{plan.rows:,} rows in {plan.files:,} file(s), as {plan.shards:,} shard(s)",
            "cost": f"{plan.seconds_per_row * 1e6:,.1f} µs a row, about {plan.core_hours:.2g} core-hours",
            "error": f"about {plan.expected_std_error:.2g} for a row's least certain value"
            if plan.expected_std_error
            else "none from sampling",
            **({"background": plan.stability.in_words} if plan.stability else {}),
            "output": f"about {plan.output_bytes / 1e6:,.1f} MB in {plan.output}"
            + f", with {plan.interaction_rows:,} rows of interactions" * bool(plan.interaction_rows),
        }
    )
    _show_days(plan.days)
    say(*(f"Warning: {warning}" for warning in plan.warnings))


def show_run(result: RunResult, as_json: bool) -> None:
    if as_json:
        return say_json(result)
    say(*(f"Warning: {warning}" for warning in result.warnings))
    if not result.published:
        say(f"{result.name}: nothing to do.")
        if result.drifted:
            say(f"  drift  {alerts_in_words(result.drifted)}")
        return _show_days(result.days)
    say(f"{result.name}: published.")
    say_fields(
        {
            "rows": f"{result.rows_read:,} read = {result.rows_explained:,} explained + "
            f"{result.rows_filtered:,} filtered out + {result.rows_rejected:,} set aside",
            "fill": f"{result.fill} ({result.fill_id}): {fill_in_words(result.fill, result.background_size)}",
            "method": str(result.method)
            + f"; {result.rows_stopped_short:,} rows stopped short of the target" * bool(result.rows_stopped_short),
            "top features": ", ".join(f"{name} {size:.3g}" for name, size in result.top_features.items()),
            **({"drift": alerts_in_words(result.reported)} if result.days[0].date else {}),
            "output": result.output,
        }
    )
    if result.rows_filtered == result.rows_read > 0:
        say("  Warning: input.filters left out every row.")
    if result.days[0].date:
        _show_days(result.days)


def show_status(status: Status, as_json: bool) -> None:
    if as_json:
        return say_json(status)
    say(f"{status.name}:")
    _show_days(status.days)
    say(f"Drift: {alerts_in_words(status.days)}")


def show_verification(verification: Verification, as_json: bool) -> None:
    if as_json:
        say_json(verification)
    elif not verification.faults:
        say(f"Every file matches its manifest, in {verification.days:,} day(s).")
    if verification.faults:
        remedy = f"{len(verification.faults):,} fault(s). Run or backfill those days to repair them."
        raise RunFailed("\n".join([remedy, *verification.faults[:50]]))


def _show_days(days: list[DayResult]) -> None:
    say_fields(
        {span: f"{day.state}: {day.reason}" + f" ({day.rows:,} rows)" * bool(day.rows) for span, day in stretches(days)}
    )
