"""Rows in, checked values and reasons out, for a job or in memory. Start at `explainer`."""
