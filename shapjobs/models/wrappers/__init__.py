"""Models made of others: a difference, a loss, a mean of folds, and one with extra columns. Start at `compose`."""
