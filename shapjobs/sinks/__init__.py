"""Copies of what is published, in other places: Delta tables, and events for a webhook. Start at `delta/mirror`."""
