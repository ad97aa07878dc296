"""Groups, links and interactions, against their definitions."""

import json
from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import shapjobs
from shapjobs import JobRefused
from tests import oracle
from tests.examples import HOUSES, SIXTEEN, booster, margin_of, mixed_rows, one_exact_tree, price
from tests.games.gaussians import NORMAL, linear
from tests.jobs import report_facts
from tests.solvers.tangled import WIDE, tangled

ROWS, TARGET = mixed_rows()
MODEL = booster(ROWS, TARGET, max_depth=6)
GROUPS = {"money": ["debt", "income"], "rest": ["noise", "visits"]}
PLAYERS = [["income", "debt"], ["visits", "noise"], ["city"]]
CHAIN = [*pairwise(WIDE.columns), ("x0", "x7"), ("x2", "x4")]


def explain(model=MODEL, rows=ROWS[:3], background=ROWS[-25:], **options):
    return shapjobs.explain(model, rows, "interventional", background=background, **options)


def coalition_values(players=None):
    return [oracle.background_game(margin_of(MODEL), ROWS[i : i + 1], ROWS[-25:], players) for i in range(3)]


@pytest.mark.parametrize("method", ["tree", "exact", "sampled"])
@pytest.mark.parametrize(("groups", "players"), [({}, None), (GROUPS, PLAYERS)])
def test_groups_and_pairs(method, groups, players):
    result = explain(method=method, players={"groups": groups}, interactions=True)
    count = len(result.features)
    assert_allclose(result.values, [oracle.shapley(worth, count) for worth in coalition_values(players)], atol=1e-5)
    assert_allclose(
        result.interactions, [oracle.interaction_index(w, count) for w in coalition_values(players)], atol=1e-5
    )
    assert result.to_shap().data.shape == (3, count)


def test_a_group_is_not_the_sum_of_its_columns():
    grouped = explain(players={"groups": GROUPS})
    assert grouped.features == ("money", "rest", "city")
    assert np.abs(grouped.values[:, 0] - explain().values[:, :2].sum(axis=1)).max() > 1e-3


def test_groups_under_a_conditional_fill():
    fill = {"kind": "conditional", "estimator": "matching"}
    result = shapjobs.explain(
        price, HOUSES[:1], fill, background=HOUSES, players={"groups": {"size": ["large", "bedrooms"]}}
    )
    size, garden = 170, 148  # the mean prices of the houses that agree on just that player
    assert_allclose(result.values, [[(size - 136 + 180 - garden) / 2, (garden - 136 + 180 - size) / 2]])


@given(st.permutations(range(5)), st.sets(st.sampled_from(list(combinations(range(5), 2)))))
@pytest.mark.slow
def test_links_give_the_myerson_value(path, more):
    links = [*pairwise(path), *more]
    result = explain(players={"links": [ROWS.columns[list(link)].tolist() for link in links]}, interactions=True)
    games = [oracle.along_links(worth, links) for worth in coalition_values()]
    assert_allclose(result.values, [oracle.shapley(game, 5) for game in games], atol=1e-5)
    assert_allclose(result.interactions, [oracle.interaction_index(game, 5) for game in games], atol=1e-5)


def test_the_complete_graph_gives_the_ordinary_values():
    assert_allclose(explain(players={"links": list(combinations(ROWS.columns, 2))}).values, explain().values)


@pytest.mark.parametrize("method", ["tree", "exact", "sampled"])
def test_the_houses_pairs(method):
    result = explain(one_exact_tree(HOUSES, price(HOUSES)), HOUSES[:1], HOUSES, method=method, interactions=True)
    assert_allclose(result.interactions[0], [[0, 6, 0], [6, 0, 0], [0, 0, 0]], atol=1e-5)
    model = one_exact_tree(SIXTEEN, 40 * SIXTEEN.prod(axis=1))
    assert explain(model, SIXTEEN[:1], SIXTEEN, method=method, interactions=True).interactions[
        0, 0, 1
    ] == pytest.approx(7.5)


@pytest.mark.parametrize("size", [20, 200])
@pytest.mark.parametrize(
    "question",
    [{"players": {"groups": {"g": ["x0", "x5"]}}}, {"players": {"links": CHAIN}}, {"interactions": True}],
    ids=["groups", "links", "pairs"],
)
@pytest.mark.slow
def test_intervals_cover(question, size):
    def measured(**method):
        result = explain(tangled, WIDE[:25], WIDE[-size:], method=method, **question)
        return (
            (result.values, result.std_errors)
            if "players" in question
            else (result.interactions, result.interaction_std_errors)
        )

    values, errors = np.swapaxes([measured(kind="sampled", samples=80, seed=seed) for seed in range(8)], 0, 1)
    missed = np.abs(values - measured(kind="exact")[0])
    assert 0.93 <= (missed <= 1.96 * errors + 1e-12)[:, missed.max(axis=0) > 1e-9].mean() <= 0.98
    assert missed[errors == 0].max(initial=0) < 1e-12


@pytest.mark.parametrize(
    ("players", "message"),
    [
        ({"links": [["a", "b"], ["d", "c"]]}, "2 separate parts.*'a', 'b'; 'c', 'd'"),
        ({"groups": {"g": ["a", "b"]}, "links": [["a", "c"]]}, "no feature or group 'a'. It is in the group 'g'"),
        ({"groups": {"g": ["a"], "h": ["a", "b"]}}, "'a' is in both"),
        ({"groups": {"c": ["a", "b"]}}, "also the name of a feature"),
        ({"groups": {"g": ["e"]}}, "no feature 'e'"),
    ],
)
def test_players_that_are_refused(players, message):
    with pytest.raises(JobRefused, match=message):
        explain(linear, NORMAL[:1], NORMAL[:9], players=players)


@pytest.mark.cluster
def test_each_question_runs_on_workers_under_its_own_fill_id(project, cli):
    rows, ids = project.rows.drop(columns="id"), {project.run().fill_id}
    ids.add(project.set(players={"groups": GROUPS}).run().fill_id)
    ids.add(project.set(players={"links": [["money", "city"], ["city", "rest"]]}).run().fill_id)
    project.settings["interactions"] = "all"
    ids.add(project.set(cluster={"workers": 1, "shard_rows": 250}).run().fill_id)
    assert len(ids) == 4
    expected = explain(project.model, rows, rows[:40], players=project.settings["players"], interactions=True)
    assert_allclose(project.values(), expected.values, atol=1e-6)
    every = project.read(table="interactions").to_pandas()
    assert list(every) == ["id", "output", "feature_a", "feature_b", "value", "std_error"]
    assert_allclose(every["value"], expected.interactions[:, [0, 0, 1], [1, 2, 2]].ravel(), atol=1e-6)

    project.settings["interactions"] = {"top": 2}
    assert json.loads(cli("plan", project.set(cluster={"workers": None}).job, "--json")[1])["interaction_rows"] == 1200
    project.run()
    strongest = every.sort_values("value", key=abs, ascending=False, kind="stable").groupby("id").head(2)
    assert (
        project.read(table="interactions")
        .to_pandas()
        .equals(strongest.sort_values("id", kind="stable", ignore_index=True))
    )
    assert "money = " in cli("show", project.job, 3)[1]
    assert cli("report", project.job)[0] == 0
    assert " × " in report_facts(project)["samples"][0]["pairs"]["sizes"][0][0][0]
