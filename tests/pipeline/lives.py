"""A machine that puts a job through all that can happen to one, and holds it against the plain record."""

import copy
import datetime as dt
import itertools
import os
import shutil
from contextlib import suppress
from dataclasses import replace
from statistics import fmean

import joblib
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine
from sklearn.linear_model import LogisticRegression

import shapjobs
from shapjobs import JobRefused, RunFailed
from shapjobs.storage.delta_log import open_log
from tests.crashes import Killed, killed_at
from tests.pipeline.plain_record import CUT_OFF, KEEP_DAYS, WEIGHTS, PlainRecord, Row, day_of_today
from tests.pipeline.record import Ledger, date_of, now, text_of

LIVES = int(os.environ.get("LIVES", 4))
KILLS = st.none() | st.integers(0, 70)
CHOICES = st.integers(0, 99)
NAMED = st.booleans()
COLUMNS = pa.schema({"id": "string", "x": "double", "z": "double", "channel": "string", "version": "string"})


def live(make, count, steps):
    options = {"suppress_health_check": list(HealthCheck), "phases": [Phase.generate]}  # shrinking would take hours
    run_machine(make, settings=settings(max_examples=count, stateful_step_count=steps, **options))


def number_of(date):
    return (date - date_of(0)).days


def by(table, labels, value):
    """Return one column by each line's day and labels. No two lines may have the same."""
    found = {(number_of(line["date"]), *map(line.get, labels)): line[value] for line in table.to_pylist()}
    assert len(found) == len(table)
    return found


def reasons_for(game):
    cut_off = game.base + game.factor * CUT_OFF
    if game.factor > 0:
        return {"adverse": "higher", "when": {"above": cut_off}}
    return {"adverse": "lower", "when": {"below": cut_off}}


class Life(RuleBasedStateMachine):
    """Each rule changes the input or the job, and then has some days run, in some way or other."""

    def __init__(self, folder, storage):
        super().__init__()
        self.ledger, self.storage = Ledger(folder, storage), storage
        self.job = self.ledger.settings
        self.job["output"] |= {"mirror": {"path": str(storage / "mirror")}, "keep_days": KEEP_DAYS}
        self.job["monitor"] = {"segments": ["channel"]}
        self.ids = (f"key-{number:04}" for number in itertools.count())
        self.dropped, self.past, self.written = set(), [], {}

    @initialize(traits=st.permutations([True] * 3 + [False] * 2), retention=st.sampled_from([1, None, "forever"]))
    def first_days(self, traits, retention):
        self.has_one_file, self.has_same_keys, has_versions = traits[:3]
        self.plain = PlainRecord(has_versions)
        self.plain.retention = retention
        self.job["model"] = {"path": "a.joblib", "format": "sklearn", "features": ["x", "z"]}
        if has_versions:
            self.job["model"] |= {"path": "{version}.joblib", "version_column": "version"}
        if self.has_one_file:
            self.job["input"] |= {"path": "days/export.parquet", "date_from": "date"}
        self.job["reasons"] = reasons_for(self.plain.game) | {"top": 2}
        self.train()
        for day in (3, 4, 6):
            self.plain.input[day] = self.new_rows()
        self.night(None)

    # The world outside.

    def train(self):
        game = self.plain.game
        for version, weight in WEIGHTS.items():
            model = LogisticRegression()
            model.classes_ = np.array(["bad", "good"] if game.scores_the_good else ["accepted", "bad"])
            model.coef_ = np.array([[game.number * weight, 1.0]]) * (-1 if game.scores_the_good else 1)
            model.intercept_, model.n_features_in_ = np.zeros(1), 2
            joblib.dump(model, self.ledger.folder / f"{version}.joblib")
        self.job["model"]["points"] = {"offset": 500, "factor": -10} if game.in_points else None

    def new_rows(self):
        keys = [f"same-{number}" if self.has_same_keys else next(self.ids) for number in range(4)]
        shift = len(self.past) % 3
        lines = zip((1, 2, 3, 0.5), (-1.25, 0.75, 4.25, 0.25), ("web", "web", "shop", "web"), "abab", strict=True)
        rows = [Row(x + shift, z, channel, own if self.plain.has_versions else "a") for x, z, channel, own in lines]
        return dict(zip(keys, rows, strict=True))

    def write_input(self):
        self.plain.input = days = {number: rows for number, rows in self.plain.input.items() if rows}
        tables = {
            number: pa.Table.from_pylist([{"id": key, **rows[key]._asdict()} for key in sorted(rows)], COLUMNS)
            for number, rows in ({0: {}} | days).items()
        }
        (folder := self.ledger.folder / "days").mkdir(exist_ok=True)
        if self.has_one_file:
            dated = [each.append_column("date", pa.repeat(date_of(day), len(each))) for day, each in tables.items()]
            return pq.write_table(pa.concat_tables(dated), folder / "export.parquet")
        for number in {*self.written, *days}:
            if self.written.get(number) != days.get(number):
                shutil.rmtree(own := folder / f"date={date_of(number)}", ignore_errors=True)
                if number in days:
                    own.mkdir()
                    pq.write_table(tables[number], own / "part.parquet")
        self.written = copy.deepcopy(days)

    def write_retention(self):
        retention = self.plain.retention
        if isinstance(retention, int):
            retention = (dt.datetime.now(dt.UTC).date() - date_of(retention)).days + 1
        self.job["input"]["retention_days"] = retention

    def night(self, kill, first=None, last=None, force=False):
        """If it is killed, each day must be whole, old or new. Then it is run again."""
        self.write_input()
        self.write_retention()
        before = self.plain.predictions()
        failing = self.plain.run(first, last, force)
        if kill is not None:
            with suppress(Killed, RunFailed), killed_at(kill):
                self.ledger.run(first, last, force=force)
            self.check_each_day_is_old_or_new(before, self.plain.predictions())
        if not failing:
            return self.ledger.run(first, last, force=force)
        with pytest.raises(RunFailed, match=r"retention_days|different models") as failure:
            self.ledger.run(first, last, force=force)
        assert {number_of(day.date) for day in failure.value.result.days if day.state == "failed"} == failing

    def check_each_day_is_old_or_new(self, before, after):
        if any(day.damaged for _, days in self.past[-1:] for day in days.values()):
            return
        found = self.predictions()
        for number in (number for number, day in self.plain.days.items() if not day.expired):
            own, *either = ({k: v for k, v in each.items() if k[0] == number} for each in (found, before, after))
            assert any(own == pytest.approx(each) for each in either)

    def live_days(self):
        days = self.plain.days
        return [day for day in sorted(self.plain.input) if day in days and not days[day].expired]

    def has_live_days(self):
        return len(self.live_days()) > 1

    def pick(self, choice):
        return self.live_days()[choice % len(self.live_days())]

    def newest(self):
        return max(day for day in {*self.plain.days, *self.plain.input} if not self.plain.is_early(day))

    # What happens to the input.

    @rule(gap=st.integers(1, 2), named=NAMED, kill=KILLS)
    def a_new_day(self, gap, named, kill):
        self.plain.input[day := self.newest() + gap] = self.new_rows()
        self.night(kill, day if named else None)

    def gaps(self):
        return sorted(set(range(max(self.newest() - KEEP_DAYS + 1, 1), self.newest())) - set(self.plain.days))

    @precondition(gaps)
    @rule(choice=CHOICES, named=NAMED, kill=KILLS)
    def a_late_day(self, choice, named, kill):
        self.plain.input[day := self.gaps()[choice % len(self.gaps())]] = self.new_rows()
        self.night(kill, day if named else None)
        if day not in self.plain.days:
            self.night(None, day, day)

    @rule(kill=KILLS)
    def a_day_in_the_future(self, kill):
        self.plain.input[day_of_today() + 400] = self.new_rows()
        self.night(kill)

    @precondition(has_live_days)
    @rule(choice=CHOICES, named=NAMED, kill=KILLS)
    def a_correction(self, choice, named, kill):
        rows = list(self.plain.input[day := self.pick(choice)].items())[choice % 2 :]
        added = {next(self.ids): Row(5, 0.25, "phone", "a")}
        self.plain.input[day] = {key: row._replace(x=row.x + 1) for key, row in rows} | added
        self.night(kill, self.pick(choice // 10) if named else None)

    @precondition(lambda self: self.has_live_days() and not self.has_same_keys)
    @rule(choice=CHOICES, count=st.sampled_from([1, 99]), named=NAMED, kill=KILLS)
    def a_move(self, choice, count, named, kill):
        giver, taker = self.pick(choice), self.pick(choice + 1)
        rows = list(self.plain.input[giver].items())
        self.plain.input[taker] |= dict(rows[:count])
        self.plain.input[giver] = dict(rows[count:])
        self.night(kill, taker if named else None)

    @precondition(has_live_days)
    @rule(choice=CHOICES, kill=KILLS)
    def a_deletion_from_all_days(self, choice, kill):
        """Each day loses a row, which is the same customer's where keys come every day."""
        for rows in (rows for rows in self.plain.input.values() if len(rows) > 1):
            del rows[sorted(rows)[choice % len(rows)]]
        self.night(kill)

    @precondition(has_live_days)
    @rule(choice=CHOICES, named=NAMED, kill=KILLS)
    def a_deleted_day(self, choice, named, kill):
        del self.plain.input[day := self.pick(choice)]
        self.night(kill, day if named else None)

    @precondition(has_live_days)
    @rule(days=st.sampled_from([1, 99]), partly=st.booleans(), kill=KILLS)
    def retention_goes_on_while_the_feed_stalls(self, days, partly, kill):
        *trimmed, oldest = sorted(self.plain.input)[: days + 1]
        self.plain.input = {day: rows for day, rows in self.plain.input.items() if day not in trimmed}
        if partly and len(rows := self.plain.input[oldest]) > 1:
            del rows[min(rows)]
        if isinstance(self.plain.retention, int):
            self.plain.retention = min(oldest + partly, day_of_today() - 1)
        self.night(kill)

    @rule(force=st.booleans())
    def the_feed_is_briefly_empty(self, force):
        rows, self.plain.input = self.plain.input, {}
        self.write_input()
        with suppress(JobRefused):
            self.ledger.run(force=force)
            self.plain.expire(())
        self.plain.input = rows
        self.write_input()

    # What happens to the job.

    @rule(retention=st.sampled_from([1, None, "forever"]), kill=KILLS)
    def retention_is_declared(self, retention, kill):
        self.plain.retention = retention
        self.night(kill)

    @precondition(has_live_days)
    @rule(choice=CHOICES)
    def a_retrain_and_a_rerun(self, choice):
        self.plain.game = replace(self.plain.game, number=self.plain.game.number + 1, top=1 + choice % 2)
        self.job["reasons"]["top"] = self.plain.game.top
        self.train()
        self.night(None, self.pick(choice))

    @precondition(has_live_days)
    @rule(choice=CHOICES, trait=st.sampled_from(["scores_the_good", "in_points"]))
    def a_retrain_to_another_class_or_scale(self, choice, trait):
        last = self.plain.days[max(day for day in self.plain.days if not self.plain.is_early(day))].game
        changes = {"number": self.plain.game.number + 1, "top": self.plain.game.top, trait: not getattr(last, trait)}
        self.plain.game = replace(last, **changes)
        self.train()
        self.plain.input[day := self.newest() + 1] = self.new_rows()
        self.write_input()
        self.job["reasons"] |= reasons_for(last)
        self.job["model"]["reasons"] = None
        assert self.ledger.command("plan", "--date", date_of(day))[0] != 0
        self.job["model"]["reasons"] = reasons_for(self.plain.game)
        self.night(None, day)
        self.night(None, self.pick(choice))

    @precondition(has_live_days)
    @rule(choice=CHOICES, force=st.booleans(), kill=KILLS)
    def a_backfill(self, choice, force, kill):
        days = [day for day in (self.pick(choice), self.pick(choice // 10)) if not self.plain.is_early(day)]
        self.night(kill, min(days, default=self.newest()), max(days, default=self.newest()), force)

    @rule(choice=CHOICES)
    def a_backfill_of_reasons(self, choice):
        days = [number for number, day in self.plain.days.items() if not day.expired]
        day = days[choice % len(days)]
        self.plain.game = replace(self.plain.game, top=3 - self.plain.game.top)
        self.job["reasons"]["top"] = self.plain.game.top
        status, said = self.ledger.command("backfill", "--from", date_of(day), "--to", date_of(day), "--only=reasons")
        assert status == (0 if self.plain.give_reasons(day) else 2), said

    # What happens to the output.

    @precondition(has_live_days)
    @rule(choice=CHOICES, table=st.sampled_from(["explanations", "reasons", "summary", "scores"]), kill=KILLS)
    def a_lost_file(self, choice, table, kill):
        """With every second one, the day is withdrawn too, where the job allows that."""
        day = self.plain.days[number := self.pick(choice)]
        if len(self.plain.input[number]) < len(day.read):
            return
        (self.storage / f"out/{table}/date={date_of(number)}").remove()
        day.damaged = self.past[-1][1][number].damaged = True
        self.dropped.add(day.edition)
        if choice % 2 and self.plain.may_lose_rows(number):
            del self.plain.input[number]
        self.night(kill)

    @rule(choice=CHOICES, kill=KILLS)
    def an_erasure(self, choice, kill):
        """Of any key that was ever published."""
        keys = sorted({key for _, days in self.past for day in days.values() for key in day.read})
        self.plain.forget(key := keys[choice % len(keys)])
        for day in (day for _, days in self.past for day in days.values()):
            day.rows.pop(key, None)
        if kill is not None:
            with suppress(Killed), killed_at(kill):
                self.ledger.forget(key)
        status, said = self.ledger.forget(key)
        assert status == 0, said
        assert not [name for name in self.storage.files() if key in text_of(self.storage / name)]

    @rule(kill=KILLS)
    def history_expires(self, kill):
        self.job["output"]["keep_replaced_days"] = 0
        self.night(kill)
        del self.job["output"]["keep_replaced_days"]
        editions = {day.edition for _, days in self.past for day in days.values()}
        self.dropped |= editions - {day.edition for day in self.plain.days.values()}
        assert not (self.storage / "out/state/history").files()

    # What must hold after each step.

    def table(self, name, **options):
        return shapjobs.read(self.ledger.out, table=name, **options)

    def predictions(self, **options):
        return by(self.table("explanations", **options), ["id"], "prediction")

    @invariant()
    def the_rows_are_as_the_rules_say(self):
        expected = self.plain.predictions()
        assert self.predictions() == pytest.approx(expected)
        assert by(self.table("reasons"), ["id", "rank"], "code") == self.plain.reasons()
        folder = self.storage / "out/explanations"
        listed = [pq.read_table((folder / name).open()) for name in folder.files() if name.endswith(".parquet")]
        assert sorted(key for part in listed for key in part["id"].to_pylist()) == sorted(key for _, key in expected)
        mirror = pa.table(open_log(self.storage / "mirror/explanations").scan(["date", "id", "prediction"]))
        assert by(mirror, ["id"], "prediction") == pytest.approx(expected)
        self.past.append((now(), copy.deepcopy(self.plain.days)))
        for time, days in self.past:
            try:
                assert self.predictions(as_of=time) == pytest.approx(self.plain.predictions(days))
            except JobRefused:
                assert any(day.edition in self.dropped for day in days.values()) or not self.plain.predictions(days)

    @invariant()
    def the_sums_count_those_rows(self):
        cells = list(self.plain.cells())
        summary, scores, labels = self.table("summary"), self.table("scores"), ["model_version", "segment"]
        means = {
            (*cell, name): fmean(game.values(row)[name] for row in rows) for cell, game, rows in cells for name in "xz"
        }
        assert by(summary, [*labels, "feature"], "mean") == pytest.approx(means, abs=1e-4)
        assert by(summary, [*labels, "feature"], "rows") == {(*c, n): len(rows) for c, _, rows in cells for n in "xz"}
        assert by(scores, labels, "rows") == {cell: len(rows) for cell, _, rows in cells}
        for column, of_row in (("mean", "prediction"), ("selected_share", "is_declined")):
            expected = {cell: fmean(map(getattr(game, of_row), rows)) for cell, game, rows in cells}
            assert by(scores, labels, column) == pytest.approx(expected)

    @invariant()
    def diff_agrees_with_them(self):
        days = [(number, day) for number, day in sorted(self.plain.days.items()) if len(day.rows) > 1]
        pairs = [pair for pair in itertools.combinations(days, 2) if pair[0][1].game.number == pair[1][1].game.number]
        for (first, a), (second, b) in pairs[-1:]:
            found = shapjobs.diff(self.ledger.job, date_of(first), date_of(second))
            parts = {each.feature: each.value for each in found.features}
            means = [
                {name: fmean(a.game.values(r)[name] for r in day.rows.values()) for name in "xz"} for day in (a, b)
            ]
            expected = {"version": 0} | {name: means[1][name] - means[0][name] for name in "xz"}
            assert {"version": 0} | parts == pytest.approx(expected, abs=1e-4)
            assert (found.a.rows, found.b.rows, found.model_change) == (len(a.rows), len(b.rows), 0)

    def teardown(self):
        if self.past:
            status, said = self.ledger.command("verify")
            assert status == 0, said
