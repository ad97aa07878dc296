"""Files and folders, on a disk or in an object store. Start at `location`, the interface."""
