"""Explains rows, for a job or in memory, checks the values and ranks the reasons. Start at `explainer`."""
