"""Small models for the tests of catboost."""

import catboost

from tests.examples import mixed_rows


def rows_and_target(seed=0):
    rows, target = mixed_rows(400, seed, ["Zürich", "東京", "Lima", "Oslo"])
    return rows.assign(city=rows["city"].astype(object).fillna("none")), target


ROWS, TARGET = rows_and_target()
SMALL = {"iterations": 6, "depth": 4, "learning_rate": 0.5, "one_hot_max_size": 10}
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}


def train(rows=ROWS, target=TARGET, categories=("city",), **options):
    return catboost.CatBoost(SMALL | QUIET | options).fit(rows, target, cat_features=list(categories))
