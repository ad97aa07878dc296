"""Prints to the terminal. Control characters are shown escaped, since names and values come from users' files."""

import dataclasses
import datetime as dt
import json
import logging
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from shapjobs.common.log import logging_to, notices
from shapjobs.common.text import printable

LOG_EVERY_SECONDS = 10


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def say_fields(fields: Mapping[str, object]) -> None:
    """Print names and their texts in two columns. A field without a text is left out."""
    fields = {name: text for name, text in fields.items() if text}
    width = max(map(len, fields))
    say(*(f"  {name:<{width}}  {text}" for name, text in fields.items()))


def say_json(result: Any) -> None:
    """Print a result as JSON. NaN and infinity, which JSON lacks, are written as strings."""
    print(json.dumps(json.loads(json.dumps(result, default=_jsonable), parse_constant=str), indent=2))


def log(message: str) -> None:
    print(time.strftime("%H:%M:%S"), printable(message), file=sys.stderr, flush=True)


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log(record.getMessage())


def showing_notices() -> AbstractContextManager[None]:
    """Print the log's notices, which every command shows even without --verbose."""
    handler = _Lines()
    handler.addFilter(lambda record: record.name == notices.name)
    return logging_to(handler)


def showing_log() -> AbstractContextManager[None]:
    """Print the log's other records, for --verbose."""
    handler = _Lines()
    handler.addFilter(lambda record: record.name != notices.name)
    return logging_to(handler)


def complain(message: str) -> None:
    print("error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def _jsonable(value: Any) -> Any:
    return dataclasses.asdict(value) if dataclasses.is_dataclass(value) and not isinstance(value, type) else str(value)


class _Pace:
    """Describes the progress, with its rate and the time that is left."""

    def __init__(self) -> None:
        self._first: tuple[float, int] | None = (
            None  # the time and row count at the first call. A resumed run starts above 0
        )

    def describe(self, done: int, total: int) -> str:
        self._first = self._first or (time.monotonic(), done)
        text = f"{done:,} of {total:,} rows"
        if done == total:
            return f"{text}; publishing"
        if done == self._first[1]:
            return text
        rate = (done - self._first[1]) / (time.monotonic() - self._first[0])
        return f"{text}, {rate:,.0f} rows/s, {dt.timedelta(seconds=round((total - done) / rate))} left"


@contextmanager
def showing_progress() -> Iterator[Callable[[int, int], None]]:
    """Yield a function of (done, total) that shows progress: as a bar on a terminal, or else as log lines."""
    pace = _Pace()
    next_log_time = 0.0

    def to_log(done: int, total: int) -> None:
        nonlocal next_log_time
        if time.monotonic() >= next_log_time or done == total:
            log(pace.describe(done, total))
            next_log_time = time.monotonic() + LOG_EVERY_SECONDS

    def to_bar(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total, description=pace.describe(done, total))

    with ExitStack() as stack:
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

            columns = SpinnerColumn(), BarColumn(bar_width=20), TextColumn("{task.description}")
            bar = stack.enter_context(Progress(*columns, console=Console(stderr=True), transient=True))
            task = bar.add_task("planning", total=None)
        yield to_bar if sys.stderr.isatty() else to_log
