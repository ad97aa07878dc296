"""Turn each partition that is due into tables: `plan`, `compute` and `publish`, as `stages` calls them."""
