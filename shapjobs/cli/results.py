"""Prints the results of `plan`, `run`, `backfill`, `status`, `verify` and `forget`, as text or JSON."""

from shapjobs.cli.terminal import say, say_fields, say_json
from shapjobs.common.text import fill_in_words, size_in_words
from shapjobs.errors import RunFailed, listed
from shapjobs.pipeline.erasure.forget import Forgotten
from shapjobs.pipeline.result import DayResult, RunResult, State, alerts_in_words, stretches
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
    grouped = f" in {plan.players} groups" if plan.players < plan.features else ""
    pairs = f", with {plan.interaction_rows:,} rows of interactions" if plan.interaction_rows else ""
    say(f"{plan.name}: the job is valid.")
    say_fields(
        {
            "model": f"{plan.model_format}{rounds}, {plan.features} features{grouped}, {outputs}",
            "score": plan.scored_class and _score_in_words(plan),
            "reasons": plan.adverse and _reasons_in_words(plan),
            "on trial": plan.reasons and f"of the first {plan.tried_rows:,} rows, {plan.reasons.in_words}",
            "no code": plan.uncoded and f"{listed(plan.uncoded)} would go by name",
            "models": _models_in_words(plan.models),
            "snapshot": plan.snapshot,
            "fill": f"{plan.fill} ({plan.fill_id}): {fill_in_words(plan.fill, plan.background_size)}",
            "method": f"{plan.method}: {plan.method_reason}",
            "strategy": plan.strategy,
            "work": f"{plan.rows:,} rows in {plan.files:,} file(s), as {plan.shards:,} shard(s)"
            if plan.shards
            else "no row needs explaining",
            "cost": f"{plan.seconds_per_row * 1e6:,.1f} µs a row, about {plan.core_hours:.2g} core-hours",
            "memory": plan.worker_bytes and f"about {plan.worker_bytes / 1e6:,.0f} MB a worker",
            "error": f"about {plan.expected_std_error:.2g} for a row's least certain value"
            if plan.expected_std_error
            else "none from sampling",
            "background": plan.stability and plan.stability.in_words,
            "output": f"about {plan.output_bytes / 1e6:,.1f} MB in {plan.output}{pairs}",
            "time": plan.shards and _time_in_words(plan),
            "storage": plan.shards and plan.requests and _storage_in_words(plan),
        }
    )
    _show_days(plan.days)
    say(*(f"Warning: {warning}" for warning in plan.warnings))


def _models_in_words(names: list[str]) -> str:
    if len(names) <= LISTED_MODELS:
        return ", ".join(names)
    return f"{len(names):,} versions, such as {', '.join(names[:3])}; the fill and the method shown are the first one's"


def _time_in_words(plan: Outline) -> str:
    assumed = " (assumed, since the cluster shows none)" if plan.workers_are_assumed else ""
    return (
        f"about {plan.explaining_seconds:,.0f} s of explaining on {plan.workers:,} worker thread(s){assumed}, and "
        f"{plan.publishing_seconds:,.1f} s of publishing"
    )


def _storage_in_words(plan: Outline) -> str:
    return (
        f"about {plan.requests:,} requests; at most {size_in_words(plan.input_bytes)} of input; "
        f"{size_in_words(plan.copied_bytes)} copied within the store"
    )


def _score_in_words(plan: Outline) -> str:
    degree = "more" if plan.rises_with_class else "less"
    return f"a higher score means that the class {plan.scored_class!r} is {degree} likely"


def _reasons_in_words(plan: Outline) -> str:
    phrase = f"what makes a row's score {plan.adverse}"
    if not plan.scored_class:
        return phrase
    is_more_likely = (plan.adverse == "higher") == plan.rises_with_class
    return f"{phrase}, and so the class {plan.scored_class!r} {'more' if is_more_likely else 'less'} likely"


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
            "reasons": result.reasons and result.reasons.in_words,
            **{f"swapped {way} by": ", ".join(names) for way, names in result.swapped_by.items()},
            "top features": ", ".join(f"{name} {size:.3g}" for name, size in result.top_features.items()),
            "drift": result.days[0].date and alerts_in_words(result.reported),
            "snapshot": result.snapshot,
            "models": _models_in_words(result.models),
            "output": result.output,
            "mirror": result.mirror,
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
    """List the replacements of published tables, but not of `drift` or `scores` alone, which follow the baseline."""
    if not status.replaced:
        return
    say(f"Replaced, and kept for --as-of: {size_in_words(status.replaced_bytes)} in all.")
    replacements = sorted(
        (old for old in status.replaced if set(old.tables) - {"drift", "scores"}), key=lambda old: old.at
    )
    if len(replacements) > LISTED_REPLACEMENTS:
        say(f"  The last {LISTED_REPLACEMENTS} of {len(replacements):,}; --json has them all.")
    for old in replacements[-LISTED_REPLACEMENTS:]:
        what = f"{old.rows:,} rows" if "explanations" in old.tables else " and ".join(old.tables)
        time = old.at.isoformat(timespec="seconds")
        say(f"  {old.date or 'all rows'}  {what}, {size_in_words(old.bytes)}, replaced at {time}: {old.why}")


def show_verification(verification: Verification, as_json: bool) -> None:
    if as_json:
        say_json(verification)
    elif not verification.faults:
        mirror = " The mirror has the same rows." if verification.has_mirror else ""
        say(f"Every file matches its manifest, in {verification.days:,} day(s).{mirror}")
    if verification.faults:
        remedy = (
            "`run --date` repairs a day. If that finds nothing wrong, first delete the damaged file from its table or "
            "mirror. Only damage to the history would need a backup."
        )
        raise RunFailed("\n".join([f"{len(verification.faults):,} fault(s). {remedy}", *verification.faults[:50]]))


def show_forgotten(done: Forgotten, as_json: bool) -> None:
    if as_json:
        say_json(done)
    else:
        _say_forgotten(done)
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
            "not found": done.not_found and f"such as {'; '.join(done.not_found)}",
        }
    )
    say(*(f"Left to do: {text}" for text in done.left if done.dry_run))
    say("Not reached:", *(f"  {text}" for text in done.unreached))


def _show_days(days: list[DayResult]) -> None:
    """Print a line for each stretch of consecutive days that are in the same state."""
    lines = {}
    for span, day in stretches(days):
        counts = {"rows": day.rows, "waiting for a label": day.waiting}
        counts_text = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        rows = f" ({counts_text})" if counts_text else ""
        state = "missing from the output" if day.state == State.MISSING else day.state
        lines[span] = f"{state}: {day.reason}{rows}"
    say_fields(lines)
