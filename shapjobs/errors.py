"""Defines the expected failures. Each message names the cause and, where there is one, the remedy."""

import errno
import re
import socket
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from typing import TypeVar

Result = TypeVar("Result")


class ShapjobsError(Exception):
    """Reports an expected failure, which the command line shows as one message without a traceback."""

    exit_status = 1
    is_transient = False  # True if the failure is transient, so that the same run may succeed later
    result: object = None  # the run's result, if it published some of its days nonetheless


class JobRefused(ShapjobsError):
    """The job, its model or its data cannot be served. No work was done."""

    exit_status = 2


class WrongType(JobRefused):
    """A column has a type that the model cannot take."""

    def __init__(self, message: str, column: str | None = None) -> None:
        super().__init__(message)
        self.column = column


class BadRow(JobRefused):
    """A row that was passed to an explainer cannot be explained. `column` is None where no one column is to blame."""

    def __init__(self, row: int, problem: str, column: str | None, value: object, hint: str | None = None) -> None:
        """Describe the row. A `hint`, even an empty one, replaces the sentence that quotes the column's value."""
        super().__init__(row, problem, column, value, hint)
        self.row, self.problem, self.column, self.value, self._hint = row, problem, column, value, hint

    def __str__(self) -> str:
        blamed = "" if self.column is None else f" Its {self.column!r} is {self.value!r}."
        detail = blamed if self._hint is None else self._hint
        return f"row {self.row} cannot be explained: {self.problem.removesuffix('.')}.{detail}"


class RunFailed(ShapjobsError):
    """Work began and could not finish."""


class NotReady(JobRefused):
    """Something that the job needs is unavailable for now, so a later run may succeed."""

    is_transient = True


class Interrupted(RunFailed):
    """The cluster, the storage, a writer of the input or another run got in the way."""

    is_transient = True


class Damaged(RunFailed):
    """A published file is lost, or is not what its manifest says."""


class NoInput(Interrupted):
    """None of the days that were asked for by name has any input."""


class ModelUnavailable(Interrupted):
    """The model fails for a reason that lies in no row, such as a service that is down."""


class OtherScore(RunFailed):
    """The score that is stored with a row is not the model's."""

    row = 0  # the index of the row in its batch
    column = ""  # the column of stored scores


class HalfCommitted(OSError):
    """The storage failed after a day's manifest was created. The message says what readers now find."""


class DriftAlerted(ShapjobsError):
    """The tables are published, but drift alerted and the run was asked to fail on that."""

    exit_status = 3


class ModelRaised(RunFailed):
    """The model's own code raised an exception, perhaps because of only some of the rows."""


def as_refusal(error: RunFailed) -> JobRefused:
    """Turn a failure into a refusal, for a fault that is met before any work."""
    return (NotReady if error.is_transient else JobRefused)(str(error))


def too_little_memory(needed: int, available: int) -> JobRefused:
    return JobRefused(
        f"a worker needs about {needed / 1e6:,.0f} MB for this job, and has {available / 1e6:,.0f} MB. Give it more, "
        "run fewer workers, or lower method.memory_mb, fill.background.rows or the number of segments."
    )


def misread(found: float, predicted: float) -> RunFailed:
    """Return the error for attributions whose sum, `found`, is not the model's own prediction."""
    return RunFailed(
        f"a row's attributions add up to {found:.9g}, but the model's own library predicts {predicted:.9g}. "
        "shapjobs has misread this model: please report it."
    )


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or an empty text if none is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def refuse_unknown(names: Iterable[str], known: Collection[str], refusal: str, otherwise: str = "") -> None:
    """Refuse the first name, alphabetically, that is not known.

    The message is `refusal`, the name, and then either a suggestion or, if no known name is near, `otherwise`.
    """
    if unknown := sorted(set(names) - set(known)):
        raise JobRefused(f"{refusal} {unknown[0]!r}.{suggest(unknown[0], known) or otherwise}")


def listed(names: Iterable[object], most: int = 8) -> str:
    """Join some names for a message, and cut the list short if there are many."""
    shown = [repr(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def gist(error: BaseException) -> str:
    """Return the first line of another library's error, since the rest is usually a native stack trace."""
    lines = str(error).strip().splitlines()
    return lines[0][:400] if lines else type(error).__name__


def without_credentials(text: str) -> str:
    """Remove the login from any address that a client's error quotes."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def retried(work: Callable[[], Result], pauses: Iterable[float], *errors: type[Exception]) -> Result:
    """Call `work`. If it raises one of `errors`, try again after each of the `pauses`, which are in seconds."""
    for seconds in pauses:
        with suppress(*errors):
            return work()
        time.sleep(seconds)
    return work()


@contextmanager
def storage_faults(failure: type[ShapjobsError] = Interrupted) -> Iterator[None]:
    """Turn a full disk or an unreachable store into an expected failure, with no traceback."""
    try:
        yield
    except HalfCommitted as error:
        raise failure(str(error)) from None
    except OSError as error:
        raise failure(f"the storage failed: {gist(error)}. Run again to resume.") from None


@contextmanager
def needs_extra(what: str, extra: str) -> Iterator[None]:
    """Turn a failed import into a refusal that says which extra to install."""
    try:
        yield
    except ImportError:
        raise JobRefused(f"{what} needs an extra. Run: pip install 'shapjobs[{extra}]'") from None


@contextmanager
def running_model() -> Iterator[None]:
    """Turn what the user's model raises into ModelRaised, or into ModelUnavailable if it is an outage."""
    try:
        yield
    except (ShapjobsError, MemoryError):
        raise
    except Exception as error:
        message = f"the model raised {type(error).__name__}: {gist(error)}"
        if is_outage(error):
            raise ModelUnavailable(f"{message}. Run again once it can reach what it needs.") from None
        raise ModelRaised(message) from None


_OUTAGE_CODES = (errno.EIO, errno.ESTALE, errno.ENOSPC, errno.EMFILE, errno.EHOSTUNREACH, errno.ENETUNREACH)


def is_outage(error: BaseException | None) -> bool:
    """Say whether a network or a disk failed, even if a client has wrapped that in an exception of its own."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, ConnectionError | TimeoutError | socket.gaierror):
            return True
        if isinstance(error, OSError) and error.errno in _OUTAGE_CODES:
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False
