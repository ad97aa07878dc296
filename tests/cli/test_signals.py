import signal
import subprocess
import sys

import pytest

SCRIPT = """
import signal, time
from shapjobs import cli

class Dropped:
    def __del__(self):
        {finalise}

def dispatch(arguments):
    try:
        Dropped()
        time.sleep({seconds})
        print("went on")
    finally:
        print("cleaned up")

cli.dispatch = dispatch
cli.main()
"""


def command(finalise, seconds):
    script = SCRIPT.format(finalise=finalise, seconds=seconds)
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)


@pytest.mark.parametrize(("name", "status"), [("SIGINT", -signal.SIGINT), ("SIGTERM", 143)])
def test_a_signal_that_comes_during_a_finaliser_still_stops_the_command(name, status):
    done = command(f"signal.raise_signal(signal.{name})", 20)
    assert (done.returncode, done.stdout) == (status, "cleaned up\n")


def test_a_finaliser_that_fails_by_itself_is_reported_and_stops_nothing():
    done = command("raise SystemExit(7)", 0.3)
    assert (done.returncode, done.stdout) == (0, "went on\ncleaned up\n")
    assert "SystemExit: 7" in done.stderr
