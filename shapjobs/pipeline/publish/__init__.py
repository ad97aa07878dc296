"""The third stage: account for every row, add drift, and commit each partition. Start at `publisher`."""
