"""From a table's columns to `Rows` of numbers, and back to the frames that models take. Start at `encoder`."""
