"""Reading input, writing output, and publishing it."""
