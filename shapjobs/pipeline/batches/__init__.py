"""Turns batches of rows into their part of each table. Start at `batch`."""
