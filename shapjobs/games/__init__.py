"""A model and a fill define a game: a worth for every coalition of inputs."""
