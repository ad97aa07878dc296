"""A job whose published rows say which model explained them, and a machine that plays it against a plain model."""

import copy
import datetime as dt
import io
import itertools
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import shapjobs
from shapjobs import JobRefused, RunFailed
from shapjobs.cli import dispatch
from shapjobs.filesystem.delta_log import open_log
from tests.crashes import Killed, killed_at

KEEP_DAYS = 7


def date_of(day):
    return dt.date(2024, 3, 1) + dt.timedelta(day - 1)


def now():
    return dt.datetime.now(dt.UTC)


class Ledger:
    """Model number `n` predicts `n * x`. Days are counted from 1 March 2024, and rows are {id: x}."""

    def __init__(self, folder, out=None):
        self.folder, self.out = folder, str(out / "out" if out else folder / "out")
        self.settings = {
            "input": {"path": "days", "keys": ["id"], "date_column": "date"},
            "model": self.model(1, "model.py"),
            "fill": {"kind": "reference", "reference": "zeros"},
            "output": {"path": self.out},
            "cluster": {"executor": "serial"},
        }

    def model(self, number, name="model.py"):
        (self.folder / name).write_text(f"def predict(rows):\n    return {number} * rows['x']\n")
        return {"path": name, "format": "python", "features": ["x"]}

    @property
    def job(self):
        (self.folder / "job.yaml").write_text(yaml.safe_dump(self.settings))
        return self.folder / "job.yaml"

    def deliver(self, day, rows):
        """No rows delete the day."""
        file = self.folder / f"days/date={date_of(day)}/part.parquet"
        file.parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"id": list(rows), "x": list(map(float, rows.values()))}).to_parquet(file)
        if not rows:
            file.unlink()
            file.parent.rmdir()

    def run(self, first=None, last=None, **options):
        return shapjobs.run(self.job, first and date_of(first), to=last and date_of(last), **options)

    def command(self, name, *flags):
        with redirect_stdout(text := io.StringIO()), redirect_stderr(text), pytest.raises(SystemExit) as ended:
            dispatch([name, str(self.job), *map(str, flags)])
        return ended.value.code, text.getvalue()

    def forget(self, *keys, flags=()):
        (self.folder / "keys.csv").write_text("\n".join(map(str, ["id", *keys])))
        return self.command("forget", "--keys", self.folder / "keys.csv", *flags)

    def read(self, day=None, **options):
        return lines(shapjobs.read(self.out, day and date_of(day), **options))


def lines(table):
    """(day, id, prediction), sorted."""
    days = [(date - date_of(0)).days for date in table["date"].to_pylist()]
    return sorted(zip(days, table["id"].to_pylist(), table["prediction"].to_pylist(), strict=True))


@dataclass
class Day:
    model: int
    rows: dict
    edition: int = field(default_factory=itertools.count().__next__)
    expired: bool = False


KILLS = st.none() | st.integers(0, 70)
CHOICES = st.integers(0, 99)


class Life(RuleBasedStateMachine):
    """Each rule changes the input or the job, and then has the days that it touched run, in some way or other."""

    def __init__(self, folder, storage):
        super().__init__()
        self.ledger, self.storage = Ledger(folder, storage), storage
        self.ledger.settings["output"] |= {"mirror": {"path": str(storage / "mirror")}, "keep_days": KEEP_DAYS}
        self.ids = (f"key-{number:04}" for number in itertools.count())
        self.model, self.input, self.days = 1, {}, {}
        self.erased, self.dropped, self.past = set(), set(), []

    # The plain model.

    def expected(self, days, only=None):
        return sorted(
            (number, key, day.model * x)
            for number, day in days.items()
            if only in (None, number) and not self.days.get(number, day).expired
            for key, x in day.rows.items()
            if key not in self.erased
        )

    def follow_input(self, number, model=None):
        self.days[number] = Day(model or self.days[number].model, dict(self.input.get(number, {})))
        for each, day in self.days.items():
            day.expired |= max(self.days) - each >= KEEP_DAYS

    def neighbours_models(self, number):
        before, after = [day for day in self.days if day < number], [day for day in self.days if day > number]
        return {self.days[day].model for day in (max(before, default=min(after)), min(after))}

    # Steps.

    def live(self, choice, skip=0):
        days = [day for day in sorted(self.input)[skip:] if not self.days[day].expired]
        return days[choice % len(days)]

    def has_live_days(self):
        return sum(not self.days[day].expired for day in self.input) > 2

    def deliver(self, day, rows):
        self.input = {number: own for number, own in (self.input | {day: rows}).items() if own}
        self.ledger.deliver(day, rows)

    def fresh_rows(self):
        return {next(self.ids): x for x in (1, 2, 3)}

    def run(self, kill, first=None, last=None, **options):
        """If it is killed, each day must be whole, old or new, and no row doubled. Then it is run again."""
        if kill is not None:
            with suppress(Killed), killed_at(kill):
                self.ledger.run(first, last, **options)
                return
            found = self.ledger.read()
            assert len({key for _, key, _ in found}) == len(found)
            for number in self.days:
                before = [line for line in self.last_seen if line[0] == number]
                assert [line for line in found if line[0] == number] in (before, self.expected(self.days, number))
            if not self.dropped:
                then = self.ledger.read(as_of=self.past[-1][0])
                assert set(self.expected(self.past[-1][1])) <= set(then) <= set(self.last_seen)
        self.ledger.run(first, last, **options)

    @initialize()
    def first_days(self):
        for day in (3, 4, 6):
            self.deliver(day, self.fresh_rows())
            self.follow_input(day, self.model)
        self.ledger.run()

    @rule(gap=st.integers(1, 2), named=st.booleans(), kill=KILLS)
    def a_new_day(self, gap, named, kill):
        self.deliver(day := max(self.days) + gap, self.fresh_rows())
        self.follow_input(day, self.model)
        self.run(kill, day if named else None)

    def gaps(self):
        return sorted(set(range(max(max(self.days) - KEEP_DAYS + 1, 1), max(self.days))) - set(self.days))

    @precondition(gaps)
    @rule(choice=CHOICES, named=st.booleans(), kill=KILLS)
    def a_late_day(self, choice, named, kill):
        self.deliver(day := self.gaps()[choice % len(self.gaps())], self.fresh_rows())
        if len(models := self.neighbours_models(day)) == 1:
            self.follow_input(day, models.pop())
            return self.run(kill, day if named else None)
        with pytest.raises(RunFailed, match="different models"):
            self.ledger.run(day if named else None)
        self.follow_input(day, self.model)
        self.run(kill, day, day)

    @precondition(has_live_days)
    @rule(choice=CHOICES, named=st.booleans(), kill=KILLS)
    def a_correction(self, choice, named, kill):
        rows = list(self.input[day := self.live(choice)].items())[choice % 2 :]
        self.deliver(day, {key: x + 1 for key, x in rows} | {next(self.ids): 5})
        self.follow_input(day)
        self.run(kill, day if named else None)

    @precondition(has_live_days)
    @rule(choice=CHOICES, count=st.sampled_from([1, 99]), named=st.booleans(), kill=KILLS)
    def a_move(self, choice, count, named, kill):
        """A run of just the day that gains the rows must also take them from the other."""
        giver, taker = self.live(choice), self.live(choice + 1 + choice // 50)
        rows = list(self.input[giver].items())
        if not self.erased.isdisjoint(dict(rows)):  # then the giver may publish nothing that has to go
            return
        self.deliver(taker, self.input[taker] | dict(rows[:count]))
        self.deliver(giver, dict(rows[count:]))
        self.follow_input(giver)
        self.follow_input(taker)
        self.run(kill, taker if named else None)

    @precondition(has_live_days)
    @rule(choice=CHOICES, named=st.booleans(), kill=KILLS)
    def a_deleted_day(self, choice, named, kill):
        self.deliver(day := self.live(choice, skip=1), {})
        self.follow_input(day)
        self.run(kill, day if named else None)

    @precondition(has_live_days)
    @rule(kill=KILLS)
    def retention(self, kill):
        self.deliver(min(self.input), {})
        self.run(kill)

    @rule(choice=CHOICES)
    def a_retrain_and_a_rerun(self, choice):
        self.model += 1
        self.ledger.model(self.model)
        self.ledger.run(self.live(choice))

    @rule(choice=CHOICES, force=st.booleans(), kill=KILLS)
    def a_backfill(self, choice, force, kill):
        first, last = sorted([self.live(choice), self.live(choice // 10)])
        for day in self.input:
            if first <= day <= last and (force or self.days[day].model != self.model):
                self.follow_input(day, self.model)
        self.run(kill, first, last, force=force)

    @rule(choice=CHOICES, kill=KILLS)
    def an_erasure(self, choice, kill):
        """Of any key that was ever published."""
        keys = sorted({key for _, days in self.past for day in days.values() for key in day.rows})
        self.erased.add(key := keys[choice % len(keys)])
        if kill is not None:
            with suppress(Killed), killed_at(kill):
                self.ledger.forget(key)
        status, said = self.ledger.forget(key)
        assert status == 0, said
        assert not [name for name in self.storage.files() if key in text_of(self.storage / name)]

    @rule(kill=KILLS)
    def history_expires(self, kill):
        editions = {day.edition for _, days in self.past for day in days.values()}
        self.dropped = editions - {day.edition for day in self.days.values()}
        self.ledger.settings["output"]["keep_replaced_days"] = 0
        self.run(kill)
        del self.ledger.settings["output"]["keep_replaced_days"]
        assert not (self.storage / "out/state/history").files()

    @invariant()
    def everything_is_as_the_model_says(self):
        self.last_seen = self.expected(self.days)
        assert self.ledger.read() == self.last_seen
        folder = self.storage / "out/explanations"
        listed = [pq.read_table((folder / name).open()) for name in folder.files() if name.endswith(".parquet")]
        assert sorted(key for part in listed for key in part["id"].to_pylist()) == sorted(x[1] for x in self.last_seen)
        mirror = open_log(self.storage / "mirror/explanations")
        assert lines(pa.table(mirror.scan(["date", "id", "prediction"]))) == self.last_seen
        self.past.append((now(), copy.deepcopy(self.days)))
        for time, days in self.past:
            self.check_as_of(time, days)

    def check_as_of(self, time, days):
        try:
            found = self.ledger.read(as_of=time)
        except JobRefused:
            assert any(day.edition in self.dropped for day in days.values()) or not self.expected(days)
        else:
            assert found == self.expected(days)

    def teardown(self):
        if self.past:
            status, said = self.ledger.command("verify")
            assert status == 0, said


def text_of(file):
    content = file.read_bytes()
    is_parquet = content[:4] == content[-4:] == b"PAR1"
    return str(pq.read_table(pa.BufferReader(content)).to_pydict() if is_parquet else content)
