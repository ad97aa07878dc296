"""Makes Ctrl-C and SIGTERM stop a command by an exception, so that its cluster is closed on the way out."""

import os
import signal
import sys
import threading

TERMINATED = 128 + signal.SIGTERM  # the exit status that a shell gives for SIGTERM


def stop_on_signals() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))
    sys.unraisablehook = _repeat_lost_signal


def _repeat_lost_signal(lost: "sys.UnraisableHookArgs") -> None:
    """Send a signal again if its exception was swallowed, as happens in the finaliser of a Dask future."""
    if isinstance(lost.exc_value, KeyboardInterrupt):
        signum = signal.SIGINT
    elif isinstance(lost.exc_value, SystemExit) and lost.exc_value.code == TERMINATED:
        signum = signal.SIGTERM
    else:
        sys.__unraisablehook__(lost)
        return
    again = threading.Timer(0.2, os.kill, (os.getpid(), signum))  # not at once, or it would be dropped here too
    again.daemon = True
    again.start()
