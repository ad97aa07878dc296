"""Makes copies of what is published: in Delta tables, in a database, and as events for a webhook. Start at `mirror`."""
