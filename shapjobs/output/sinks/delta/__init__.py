"""The Delta mirror of the output's tables. Start at `mirror`."""
