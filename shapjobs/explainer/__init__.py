"""Explain rows, for a job or in memory, and check the values and rank the reasons. Start at `explainer`."""
