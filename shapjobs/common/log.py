"""Defines the logger `shapjobs`, and a stopwatch for the times that it reports."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any

from shapjobs.common.partition import Partition
from shapjobs.common.text import printable

logger = logging.getLogger("shapjobs")
logger.addHandler(logging.NullHandler())
notices = logger.getChild("notices")  # The command line shows these records even without --verbose.
STEPS = ("read", "convert", "predict", "solve", "check", "summarise", "write")  # the timed steps of a shard


class Log(logging.LoggerAdapter):
    """Writes records that begin with their job, partition and shard, and have those as attributes."""

    def __init__(self, job: str, partition: Partition | None = None, shard: int | None = None) -> None:
        self._where = {"job": job, "partition": partition and str(partition), "shard": shard}
        super().__init__(logger)

    def notice(self, message: str, level: int = logging.INFO) -> None:
        """Log something that the command line shows even without --verbose."""
        text, options = self.process(message, {})
        notices.log(level, "%s", text, **options)

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[str, MutableMapping[str, Any]]:
        where = ", ".join(f"{name} {value}" for name, value in self._where.items() if value is not None)
        return printable(f"{where}: {msg}"), {**kwargs, "extra": self._where}


class Relay(logging.Handler):
    """Passes records on to another program's logger."""

    def __init__(self, target: Any) -> None:
        super().__init__()
        self._target = target

    def emit(self, record: logging.LogRecord) -> None:
        self._target.log(record.levelno, "%s", record.getMessage())


def attach(handler: logging.Handler) -> None:
    """Add a handler to the logger.

    If the user has not set a level and INFO is off, turn INFO on and stop passing records to the root logger.
    """
    logger.addHandler(handler)
    if logger.level == logging.NOTSET and not logger.isEnabledFor(logging.INFO):
        logger.setLevel(logging.INFO)
        logger.propagate = False


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    """Attach a handler for the length of a block, and then restore the logger."""
    level, propagate = logger.level, logger.propagate
    attach(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


class Stopwatch:
    """Adds up the seconds that each step takes."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def timing(self, step: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[step] += time.perf_counter() - start
