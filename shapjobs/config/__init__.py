"""Defines the job file: its keys, their checks and their defaults. Start at `job`, which `load` reads."""
