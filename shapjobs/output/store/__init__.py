"""Manages an output folder: its manifests, its staging and its history. Start at `layout`, and then `commit`."""
