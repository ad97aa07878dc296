"""Explain one batch of rows and check it, for a job or in memory."""
