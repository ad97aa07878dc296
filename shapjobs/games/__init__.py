"""A model and a fill define a game: a value for every coalition of inputs. Start at `game`, then `interventional`."""
