"""A progress bar on a terminal, and plain log lines anywhere else."""

import datetime as dt
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from shapjobs.cli.terminal import log

LOG_EVERY_SECONDS = 10


class _Pace:
    def __init__(self) -> None:
        self._first: tuple[float, int] | None = None  # rows that an earlier run finished do not count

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
    pace = _Pace()
    next_line = 0.0

    def to_log(done: int, total: int) -> None:
        nonlocal next_line
        if time.monotonic() >= next_line or done == total:
            log(pace.describe(done, total))
            next_line = time.monotonic() + LOG_EVERY_SECONDS

    def to_bar(done: int, total: int) -> None:
        bar.update(line, completed=done, total=total, description=pace.describe(done, total))

    with ExitStack() as stack:
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

            columns = SpinnerColumn(), BarColumn(bar_width=20), TextColumn("{task.description}")
            bar = stack.enter_context(Progress(*columns, console=Console(stderr=True), transient=True))
            line = bar.add_task("planning", total=None)
        yield to_bar if sys.stderr.isatty() else to_log
