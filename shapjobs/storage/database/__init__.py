"""Reaches databases through ADBC, so that rows stay in Arrow. Start at `connection`.

What differs between databases is in a dialect. `postgres` is the only one, and `connection.DIALECTS` lists them.
"""
