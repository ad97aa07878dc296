"""Holds the output tables, one file for each. Start at `explanations`; `registry` lists them all."""
