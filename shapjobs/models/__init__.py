"""Models: one file for each library, imported only when a job needs it."""
