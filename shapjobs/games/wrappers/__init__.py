"""Games made from another game: by groups of players, along links, or with an offset. Start at `grouped`."""
