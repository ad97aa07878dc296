"""Plans and finished runs, as text."""

from shapjobs.cli.terminal import say, say_fields, say_json
from shapjobs.common.text import fill_in_words, size_in_words
from shapjobs.errors import RunFailed, listed
from shapjobs.pipeline.erasure.forget import Forgotten
from shapjobs.pipeline.result import DayResult, RunResult, alerts_in_words, stretches
from shapjobs.reports.outline import Outline
from shapjobs.reports.status import Status
from shapjobs.reports.verify import Verification

LISTED_REPLACEMENTS = 20
LISTED_MODELS = 8


def show_plan(plan: Outline, as_json: bool) -> None:
    if as_json:
        return say_json(plan)
    rounds = f", {plan.model_iterations} rounds" if plan.model_iterations else ""
    rounds += f", less a second model ({plan.minus_format})" if plan.minus_format else ""
    outputs = f"{plan.outputs} {plan.scale} output(s)"
    grouped = f" as {plan.players} players" if plan.players < plan.features else ""
    pairs = f", with {plan.interaction_rows:,} rows of interactions" if plan.interaction_rows else ""
    say(f"{plan.name}: the job is valid.")
    say_fields(
        {
            "model": f"{plan.model_format}{rounds}, {plan.features} features{grouped}, {outputs}",
            **({"score": _meaning(plan)} if plan.scored_class else {}),
            **({"reasons": _reasons(plan)} if plan.adverse else {}),
            **({"on trial": f"of {plan.tried_rows:,} rows, {plan.reasons.in_words}"} if plan.reasons else {}),
            **({"no code": f"{listed(plan.uncoded)} would go by name"} if plan.uncoded else {}),
            **({"models": _models(plan.models)} if plan.models else {}),
            **({"snapshot": plan.snapshot} if plan.snapshot else {}),
            "fill": f"{plan.fill} ({plan.fill_id}): {fill_in_words(plan.fill, plan.background_size)}",
            "method": f"{plan.method}: {plan.method_reason}",
            "strategy": plan.strategy,
            "work": f"{plan.rows:,} rows in {plan.files:,} file(s), as {plan.shards:,} shard(s)"
            if plan.shards
            else "no row needs explaining",
            "cost": f"{plan.seconds_per_row * 1e6:,.1f} µs a row, about {plan.core_hours:.2g} core-hours",
            **({"memory": f"about {plan.worker_bytes / 1e6:,.0f} MB a worker"} if plan.worker_bytes else {}),
            "error": f"about {plan.expected_std_error:.2g} for a row's least certain value"
            if plan.expected_std_error
            else "none from sampling",
            **({"background": plan.stability.in_words} if plan.stability else {}),
            "output": f"about {plan.output_bytes / 1e6:,.1f} MB in {plan.output}{pairs}",
            **({"time": _time(plan)} if plan.shards else {}),
            **({"storage": _storage(plan)} if plan.shards and plan.requests else {}),
        }
    )
    _show_days(plan.days)
    say(*(f"Warning: {warning}" for warning in plan.warnings))


def _models(names: list[str]) -> str:
    if len(names) <= LISTED_MODELS:
        return ", ".join(names)
    return f"{len(names):,} versions, such as {', '.join(names[:3])}; the fill and the method shown are the first one's"


def _time(plan: Outline) -> str:
    assumed = " (assumed, since the cluster shows none)" if plan.workers_are_assumed else ""
    return (
        f"about {plan.explaining_seconds:,.0f} s of explaining on {plan.workers:,} worker thread(s){assumed}, and "
        f"{plan.publishing_seconds:,.1f} s of publishing"
    )


def _storage(plan: Outline) -> str:
    return (
        f"about {plan.requests:,} requests; at most {size_in_words(plan.input_bytes)} of input; "
        f"{size_in_words(plan.copied_bytes)} copied within the store"
    )


def _meaning(plan: Outline) -> str:
    degree = "more" if plan.rises_with_class else "less"
    return f"a higher score means that the class {plan.scored_class!r} is {degree} likely"


def _reasons(plan: Outline) -> str:
    said = f"what makes a row's score {plan.adverse}"
    if not plan.scored_class:
        return said
    towards = (plan.adverse == "higher") == plan.rises_with_class
    return f"{said}, and so the class {plan.scored_class!r} {'more' if towards else 'less'} likely"


def show_run(result: RunResult, as_json: bool) -> None:
    if as_json:
        return say_json(result)
    say(*(f"Warning: {warning}" for warning in result.warnings))
    if not result.published:
        say(f"{result.name}: {'no row needed explaining' if result.written else 'nothing to do'}.")
        if result.reasons and result.reasons.selected:
            say(f"  reasons  {result.reasons.in_words}")
        if result.drifted:
            say(f"  drift  {alerts_in_words(result.drifted)}")
        return _show_days(result.days)
    say(f"{result.name}: published.")
    short = f"; {result.rows_stopped_short:,} rows stopped short of the target" if result.rows_stopped_short else ""
    say_fields(
        {
            "rows": result.rows_in_words,
            "fill": f"{result.fill} ({result.fill_id}): {fill_in_words(result.fill, result.background_size)}",
            "method": f"{result.method or 'none was needed'}{short}",
            **({"reasons": result.reasons.in_words} if result.reasons else {}),
            **{f"swapped {way} by": ", ".join(names) for way, names in result.swapped_by.items()},
            "top features": ", ".join(f"{name} {size:.3g}" for name, size in result.top_features.items()),
            **({"drift": alerts_in_words(result.reported)} if result.days[0].date else {}),
            **({"snapshot": result.snapshot} if result.snapshot else {}),
            **({"models": _models(result.models)} if result.models else {}),
            "output": result.output,
            **({"mirror": result.mirror} if result.mirror else {}),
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
    _show_replaced(status)
    say(f"Drift: {alerts_in_words(status.days)}", *(f"Warning: {warning}" for warning in status.warnings))


def _show_replaced(status: Status) -> None:
    """Not each day's drift, which is redone whenever its baseline changes."""
    if not status.replaced:
        return
    say(f"Replaced, and kept for --as-of: {size_in_words(status.replaced_bytes)} in all.")
    listed = sorted(
        (each for each in status.replaced if set(each.tables) - {"drift", "scores"}), key=lambda each: each.at
    )
    if len(listed) > LISTED_REPLACEMENTS:
        say(f"  The last {LISTED_REPLACEMENTS} of {len(listed):,}; --json has them all.")
    for each in listed[-LISTED_REPLACEMENTS:]:
        what = f"{each.rows:,} rows" if "explanations" in each.tables else " and ".join(each.tables)
        time = each.at.isoformat(timespec="seconds")
        say(f"  {each.date or 'all rows'}  {what}, {size_in_words(each.bytes)}, replaced at {time}: {each.why}")


def show_verification(verification: Verification, as_json: bool) -> None:
    if as_json:
        say_json(verification)
    elif not verification.faults:
        mirror = " The mirror has the same rows." * verification.has_mirror
        say(f"Every file matches its manifest, in {verification.days:,} day(s).{mirror}")
    if verification.faults:
        remedy = (
            "`run --date` repairs a day. If that finds nothing wrong, first delete the damaged file from its table or "
            "mirror. Only damage to the history would need a backup."
        )
        raise RunFailed("\n".join([f"{len(verification.faults):,} fault(s). {remedy}", *verification.faults[:50]]))


def show_forgotten(done: Forgotten, as_json: bool) -> None:
    say_json(done) if as_json else _say_forgotten(done)
    if done.left and not done.dry_run:
        raise RunFailed("\n".join(["the keys are recorded, but this is left to do:", *done.left[:10]]))


def _say_forgotten(done: Forgotten) -> None:
    def counts(rows: dict[str, int]) -> str:
        return ", ".join(f"{count:,} of {table}" for table, count in rows.items()) or "none"

    keys = f"{done.keys:,} key(s) of {', '.join(done.columns)}"
    erased = "to erase" if done.dry_run else "erased"
    days = f" of the days up to {done.until}" if done.until else ""
    say(f"Nothing was changed. For {keys}:" if done.dry_run else f"Forgot {keys}. Later runs leave them out{days}.")
    say_fields(
        {
            "found": f"{done.keys_found:,} of them, on {done.days:,} day(s)",
            f"rows {erased}": counts(done.rows),
            f"replaced rows {erased}": counts(done.replaced_rows),
            **({"not found": f"such as {'; '.join(done.not_found)}"} if done.not_found else {}),
        }
    )
    say(*(f"Left to do: {text}" for text in done.left if done.dry_run))
    say("Not reached:", *(f"  {text}" for text in done.unreached))


def _show_days(days: list[DayResult]) -> None:
    lines = {}
    for span, day in stretches(days):
        counts = {"rows": day.rows, "waiting for a label": day.waiting}
        said = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        rows = f" ({said})" if said else ""
        lines[span] = f"{day.state}: {day.reason}{rows}"
    say_fields(lines)
