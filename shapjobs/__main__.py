"""Runs the command line for `python -m shapjobs`."""

from shapjobs.cli import main

main()
