"""Holds the kinds of input: plain Parquet, Delta and Iceberg. Each is a `Source`. Start at `parquet`."""
