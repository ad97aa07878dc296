"""Prints the results of `show`, `diff` and `compare` as text."""

import sys
from dataclasses import replace
from itertools import accumulate, groupby
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from shapjobs.cli.terminal import say
from shapjobs.common.text import Z, brief, fill_in_words, in_unit, printable, unit
from shapjobs.reports.rows import Row, WaterfallStep, steps, title
from shapjobs.reports.show import Shown

if TYPE_CHECKING:  # importing these loads the solvers, which would slow `show` down
    from shapjobs.reports.compare import Comparison
    from shapjobs.reports.diff.split import Diff
    from shapjobs.reports.key_history import KeyDay, Move

BAR_WIDTH = 30
MOVES = 3  # listed for each day of a history


def show_rows(shown: Shown, top: int) -> None:
    for position, row in enumerate(shown.rows):
        sampling = f"{row.sample_count:,} samples; ± is a 95% interval" if row.sample_count else "no sampling error"
        say(title(row), f"  fill    {row.fill}: {fill_in_words(row.fill, row.background_size)}")
        say(f"  method  {row.method}, {sampling}; {row.scale} scale")
        if not row.has_inputs:
            say("  inputs  not shown: they have changed or gone since, or the key is not unique")
        _print(_waterfall(("base value", row.base_value), ("prediction", row.prediction), steps(row, top)))
        say(
            *(
                _reason_in_words(reason, row.scale) + _zero_input_note(reason, row)
                for reason in shown.reasons
                if reason["row"] == position
            )
        )
    if unplaced := [reason for reason in shown.reasons if reason["row"] is None]:
        say("These reasons were published for some of the key's rows:")
        say(*(_reason_in_words(reason, shown.rows[0].scale) for reason in unplaced))
    if shown.replaced:
        say(shown.replaced)


def _zero_input_note(reason: dict[str, Any], row: Row) -> str:
    """Point out a reason whose input is 0, since the bare name of a word or a category suggests the opposite."""
    is_zero = row.has_inputs and any(share.feature == reason["code"] and share.input == 0 for share in row.attributions)
    return " (its input is 0)" if is_zero else ""


def _reason_in_words(reason: dict[str, Any], scale: str) -> str:
    name = reason["code"] if reason["text"] == reason["code"] else f"{reason['code']} {reason['text']}"
    amount = in_unit(f"{reason['value']:+.3g}", scale)
    return f"  reason {reason['rank']}: {name}, {amount}" + (" (a close call)" if reason["close_call"] else "")


def show_history(days: list["KeyDay"], top: int) -> None:
    for _, group in groupby(days, lambda day: day.row.output):
        of_output = list(group)
        first, last = of_output[0].row, of_output[-1].row
        say(f"{title(replace(first, date=None))}: {len(of_output)} row(s), in {unit(last.scale)}")
        table = Table("day", "prediction", "change", "what moved it", box=None, pad_edge=False)
        for day in of_output:
            change = "" if day.change is None else f"{day.change:+.4g}"
            table.add_row(
                str(day.row.date or ""),
                f"{day.row.prediction:.5g}",
                change,
                Text(_moves_in_words(day, min(top, MOVES))),
            )
        _print(table)


def _moves_in_words(day: "KeyDay", most: int) -> str:
    phrases = [_move_in_words(move) for move in day.moves[:most]]
    rest = day.moves[most:]
    if rest:
        phrases.append(f"{len(rest)} others {sum(move.change for move in rest):+.2g}")
    if day.base_change:
        phrases.append(f"the base value {day.base_change:+.3g}")
    return "; ".join([*phrases, *([day.note] if day.note else [])]) or ("" if day.change is None else "nothing")


def _move_in_words(move: "Move") -> str:
    error = f" ± {Z * move.std_error:.2g}" if move.std_error else ""
    before = brief(move.before, 16)
    after = brief(move.after, 16)
    return f"{brief(move.feature)} {move.change:+.3g}{error}" + (f" ({before} to {after})" if before != after else "")


def show_diff(diff: "Diff", top: int, page: str) -> None:
    a, b = diff.a, diff.b
    if diff.output != "value":
        say(f"These scores are for the output {diff.output!r}; --output picks another.")
    say(
        *(f"The mean score of {side.label} is {side.mean:.5g}, over {side.rows:,} rows." for side in (a, b)),
        f"The difference is {in_unit(f'{diff.difference:+.4g} ± {Z * diff.std_error:.2g}', diff.scale)}.",
        *filter(None, [diff.selection]),
    )
    parts = [(printable(part.feature), part.value, part.std_error) for part in diff.features[:top]]
    if rest := diff.features[top:]:
        parts.append((f"{len(rest)} other features", sum(part.value for part in rest), 0))
    if diff.has_model_change:
        parts.append(("the change of model", diff.model_change, diff.model_change_std_error))
    starts = accumulate((value for _, value, _ in parts), initial=a.mean)
    diff_steps = [
        WaterfallStep(label, start, value, error) for (label, value, error), start in zip(parts, starts, strict=False)
    ]
    _print(_waterfall((printable(a.label), a.mean), (printable(b.label), b.mean), diff_steps))
    say(
        *diff.notes,
        "± is a 95% interval. This is the model's account of the difference, and not a cause.",
        f"Page: {page}",
    )


def _waterfall(first: tuple[str, float], last: tuple[str, float], between: list[WaterfallStep]) -> Table:
    """Draw the steps that lead from one labelled number to another."""
    ends = [first[1], last[1], *(step.start + step.value for step in between)]
    low = min(ends)
    span = (max(ends) - min(ends)) or 1

    def bar(start: float, stop: float, sign: str, style: str) -> Text:
        left, right = sorted(round((x - low) / span * BAR_WIDTH) for x in (start, stop))
        return Text(" " * left + sign * max(right - left, 1), style)

    table = Table.grid("", "", "", "", padding=(0, 2))
    table.columns[1].justify = "right"
    table.add_row(Text(first[0]), f"{first[1]:.5g}", "", bar(first[1], first[1], "|", "bold"))
    for step in between:
        look = ("+", "red") if step.value > 0 else ("-", "blue") if step.value else (".", "dim")
        error = f"± {Z * step.std_error:.2g}" if step.std_error else ""
        table.add_row(Text(step.label), f"{step.value:+.4g}", error, bar(step.start, step.start + step.value, *look))
    table.add_row(Text(last[0]), f"{last[1]:.5g}", "", bar(last[1], last[1], "|", "bold"))
    return table


def show_comparison(comparison: "Comparison", page: str) -> None:
    say(f"{comparison.name}: {comparison.rows:,} rows under three fills.", *comparison.notes)
    say(*(f"  {side.fill}: {side.about}; method {side.method}" for side in comparison.fills))
    table = Table("mean |value|, rank", *(side.fill for side in comparison.fills), box=None, pad_edge=False)
    table.add_row("base value", *(f"{side.base_value:.5g}" for side in comparison.fills))
    for line in sorted(zip(*(side.features for side in comparison.fills), strict=True), key=lambda line: line[1].rank):
        table.add_row(Text(brief(line[0].feature)), *(standing.in_words for standing in line))
    _print(table)
    say("Places gained, and rows whose sign flips, are counted against the interventional fill.", "Proxy audit:")
    for proxy in comparison.proxies:
        kind = "is never used" if proxy.model_input else "is not a model input"
        verdict = ": a proxy" if proxy.flagged else ""
        say(f"  {brief(proxy.feature)} {kind}, and earns {proxy.share:.1%} of the conditional attribution{verdict}")
    if not comparison.proxies:
        say("  the model uses every input; add a column to input.keep to audit it")
    say(f"Page: {page}")


def _print(table: Table) -> None:
    Console(width=None if sys.stdout.isatty() else 200, highlight=False).print(Padding(table, (1, 2), expand=False))
