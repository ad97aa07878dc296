"""Reaches disks, object stores and databases. Start at `location`, the interface for files and folders."""
