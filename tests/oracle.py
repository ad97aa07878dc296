"""Shapley values straight from the definition. Slow on purpose, and shares no code with the package."""

from itertools import combinations, product
from math import factorial

import numpy as np
import pandas as pd

HYBRIDS_AT_ONCE = 100_000


def coalitions(count):
    return [frozenset(i for i in range(count) if flags[i]) for flags in product((0, 1), repeat=count)]


def shapley(worth, count):
    """`worth` maps each coalition to a number or an array. Returns one credit for each player."""
    attributions = []
    for player in range(count):
        others = [other for other in range(count) if other != player]
        attributions.append(
            sum(
                factorial(size)
                * factorial(count - size - 1)
                / factorial(count)
                * (worth[frozenset(known) | {player}] - worth[frozenset(known)])
                for size in range(count)
                for known in combinations(others, size)
            )
        )
    return np.array(attributions)


def background_games(predict, rows, background, players=None):
    """For each row, the mean prediction with a coalition's columns from it and the others from the background."""
    players = players or [[name] for name in background.columns]
    both, size = pd.concat([background, rows], ignore_index=True), len(background)
    every = coalitions(len(players))
    hybrids = {}
    for player, names in enumerate(players):
        picks = np.concatenate(
            [
                np.full(size, size + row) if player in known else np.arange(size)
                for row in range(len(rows))
                for known in every
            ]
        )
        hybrids |= {name: both[name].take(picks).reset_index(drop=True) for name in names}
    predictions = np.asarray(predict(pd.DataFrame(hybrids)[list(background.columns)]), float)
    means = predictions.reshape(len(rows), len(every), size, *predictions.shape[1:]).mean(axis=2)
    return [dict(zip(every, of_row, strict=True)) for of_row in means]


def background_game(predict, row, background, players=None):
    """The same for a frame of one row."""
    return background_games(predict, row, background, players)[0]


def against_background(predict, rows, background, players=None):
    """(rows, players) or (rows, players, outputs)."""
    count = len(players or background.columns)
    step = max(HYBRIDS_AT_ONCE // (len(background) * 2**count), 1)
    parts = (background_games(predict, rows.iloc[i : i + step], background, players) for i in range(0, len(rows), step))
    return np.array([shapley(worth, count) for part in parts for worth in part])


def cover_game(forest, inputs, count, player_of=None):
    """Follow a known input down a tree, and average over both branches by cover at an unknown one."""

    def expected(node, known):
        column = forest.column[node]
        if column < 0:
            return forest.value[node]
        left, right = node + 1, forest.end[node + 1]
        feature = forest.owner[column]
        if (feature if player_of is None else player_of[feature]) not in known:
            return forest.share[left] * expected(left, known) + forest.share[right] * expected(right, known)
        value = float(inputs[column])
        if np.isnan(value):
            goes_left = forest.missing_left[node]
        elif forest.category[node] >= 0:
            goes_left = value >= 0 and int(value) in forest.category_sets[forest.category[node]]
        else:
            goes_left = value <= forest.threshold[node]
        return expected(left if goes_left else right, known)

    def worth(known):
        total = forest.bias.copy()
        for root in np.flatnonzero(forest.parent < 0):
            total[forest.output[root] :][: forest.value.shape[1]] += expected(root, known)
        return total

    return {known: worth(known) for known in coalitions(count)}


def interaction_index(worth, count):
    """(players, players), symmetric, with zeros on the diagonal."""
    matrix = np.zeros((count, count, *np.shape(worth[frozenset()])))
    for i, j in combinations(range(count), 2):
        for known in (known for known in worth if not known & {i, j}):
            weight = factorial(len(known)) * factorial(count - len(known) - 2) / factorial(count - 1)
            matrix[i, j] += weight * (worth[known | {i, j}] - worth[known | {i}] - worth[known | {j}] + worth[known])
        matrix[j, i] = matrix[i, j]
    return matrix


def along_links(worth, links):
    """The game in which a coalition gains what its connected parts gain."""

    def parts(known):
        found = [{player} for player in known]
        for link in (set(link) for link in links if set(link) <= known):
            found = [part for part in found if not part & link] + [set().union(*(p for p in found if p & link))]
        return map(frozenset, found)

    empty = worth[frozenset()]
    return {known: empty + sum(worth[part] - empty for part in parts(known)) for known in worth}
