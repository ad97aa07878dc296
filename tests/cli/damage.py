"""Feed damaged copies of a file to a command. Run as a script, so that a crash in native code is seen as one."""

import contextlib
import io
import random
import re
import sys
import time
from pathlib import Path

from shapjobs.cli import dispatch
from shapjobs.models.isolation import load_check

TOKENS = [b"-1", b"0", b"1", b"7", b"2147483647", b"99999999999999999999", b"1e999", b"null", b"[]", b"{}", b'"x"', b""]


def damaged(content, chance):
    at, kind = chance.randrange(len(content)), chance.randrange(6)
    if kind == 0:
        return content[:at]
    if kind == 1:
        return content[:at] + bytes([content[at] ^ 1 << chance.randrange(8)]) + content[at + 1 :]
    if kind == 2:
        return content[:at] + content[at + chance.randrange(1, 40) :]
    start, stop = chance.choice(list(re.finditer(rb"-?\d+" if kind < 5 else rb"\w+", content))).span()
    return content[:start] + chance.choice(TOKENS) + content[stop:]


def main(path, rounds, least_share, *command):
    load_check.CPU_SECONDS = 1  # these small models load in a fiftieth of that
    original, noticed = Path(path).read_bytes(), 0
    for seed in range(int(rounds)):
        print("seed", seed, flush=True)
        Path(path).write_bytes(copy := damaged(original, random.Random(seed)))
        start = time.monotonic()
        with contextlib.redirect_stdout(shown := io.StringIO()), contextlib.redirect_stderr(said := io.StringIO()):
            try:
                dispatch(list(command))
            except SystemExit as ended:
                assert ended.code == 0 or (ended.code in (1, 2) and "error: " in said.getvalue())
                refused = ended.code != 0 or "is damaged" in shown.getvalue()
        cut_short = original.startswith(copy) and len(copy) < len(original.rstrip())
        assert refused or not cut_short or path.endswith(".yaml")  # the first half of a job may be a job
        noticed += refused
        assert time.monotonic() - start < 90
    assert noticed >= float(least_share) * int(rounds), f"only {noticed} of {rounds} were noticed"


if __name__ == "__main__":
    with load_check.sharing_trials():
        main(*sys.argv[1:])
