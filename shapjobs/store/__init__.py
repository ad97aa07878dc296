"""An output folder: its manifests, its staging and the commit."""
