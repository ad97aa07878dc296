"""What people look at: one row, the report, fills side by side. Nothing here changes a table."""
