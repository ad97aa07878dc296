"""Stop a run dead before its nth change to the storage, as a kill would."""

import os
from contextlib import ExitStack, contextmanager

import pytest

from shapjobs.pipeline.publish.publisher import Publisher
from shapjobs.storage import local
from shapjobs.storage.remote import RemoteLocation
from shapjobs.storage.s3 import S3Location

CHANGES = [(local.LocalLocation, name) for name in ("writer", "touch", "create", "remove", "link_from")]
CHANGES += [(local, "_exchange"), (local, "_sync"), (local.Path, "rename")]
CHANGES += [(RemoteLocation, name) for name in ("writer", "write_bytes", "create", "_delete", "copy_from")]
CHANGES += [(S3Location, "_remove_batch")]
STRIDE = int(os.environ.get("KILL_STRIDE", 17))  # of the steps at which a run is killed. With 1, it is every step


class Killed(BaseException):
    pass


@contextmanager
def killed_at(step, error=Killed):
    """From that step on, every change fails, so no clean-up gets to run either."""
    remaining = step

    def guarded(change):
        def attempt(*arguments, **options):
            nonlocal remaining
            if (remaining := remaining - 1) < 0:
                raise error
            return change(*arguments, **options)

        return attempt

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in CHANGES:
            patch.setattr(owner, name, guarded(getattr(owner, name)))
        yield


@contextmanager
def killed_while_publishing(step, error=Killed):
    """Steps count from the end of the first day's shards, or from the start of a run that has none."""

    def beginning(method):
        def begin(publisher, *arguments):
            if not begun and (arguments[0] if arguments else not publisher._plan.todo or publisher._plan.to_empty):
                begun.append(stack.enter_context(killed_at(step, error)))
            return method(publisher, *arguments)

        return begin

    begun = []
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        for name in ("__enter__", "take"):
            patch.setattr(Publisher, name, beginning(getattr(Publisher, name)))
        yield


def kill_at_every_step(run, deliver, by_manifest, by_listing, stride=1):
    """Each round replaces the rows with others. Returns the number of steps."""
    deliver(old := list(range(60)))
    run()
    for step in range(0, 200, stride):
        deliver(new := list(range(step + 1, step + 61)))
        try:
            with killed_while_publishing(step):
                run()
            return step
        except Killed:
            pass
        assert by_manifest() in (old, new)
        ids, complete = by_listing()
        assert ids in (old, new) or (
            not complete and len(set(ids)) == len(ids) and (set(ids) <= set(old) or set(ids) <= set(new))
        )
        run()
        assert (by_manifest(), by_listing()) == (new, (new, True))
        old = new
    raise AssertionError("publishing never ends")
