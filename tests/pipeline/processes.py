"""Runs and clusters in processes of their own."""

from tests.servers import BIN, Process

EVERY_ROW = list(range(600))
QUIET = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def start_run(project, name="driver"):
    return Process(project.folder / name, BIN / "shapjobs", "run", project.job)
