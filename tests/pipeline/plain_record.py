"""The rules of the record as the manual gives them, on plain dictionaries. It shares no code with the product."""

import datetime as dt
import itertools
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tests.pipeline.record import date_of

KEEP_DAYS = 7
CUT_OFF = 2.6  # of the risk
WEIGHTS = {"a": 1, "b": 3}  # of x, in each version


def day_of_today():
    return (max(dt.date.today(), dt.datetime.now(dt.UTC).date()) - date_of(0)).days


class Row(NamedTuple):
    x: float
    z: float
    channel: str
    version: str


@dataclass(frozen=True)
class Game:
    """A logistic model of the risk `number * weight * x + z`, and how the job reads it."""

    number: int = 1
    scores_the_good: bool = False
    in_points: bool = False
    top: int = 2

    @property
    def meaning(self):
        return self.scores_the_good, self.in_points

    @property
    def factor(self):
        return (-1 if self.scores_the_good else 1) * (-10 if self.in_points else 1)

    @property
    def base(self):
        return 500 if self.in_points else 0

    def risks(self, row):
        return {"x": self.number * WEIGHTS[row.version] * row.x, "z": row.z}

    def values(self, row):
        return {name: self.factor * risk for name, risk in self.risks(row).items()}

    def prediction(self, row):
        return self.base + sum(self.values(row).values())

    def is_declined(self, row):
        return sum(self.risks(row).values()) > CUT_OFF

    def reasons(self, row):
        adverse = sorted((-risk, name) for name, risk in self.risks(row).items() if risk > 0)
        return [name for _, name in adverse[: self.top]] if self.is_declined(row) else []


@dataclass
class Day:
    game: Game
    read: dict  # the input's rows, by key
    rows: dict  # without those that are erased. An expired day's sums still count them
    expired: bool = False
    damaged: bool = False
    edition: int = field(default_factory=itertools.count().__next__)


class PlainRecord:
    def __init__(self, has_versions):
        self.has_versions = has_versions
        self.game, self.input, self.days = Game(), {}, {}
        self.retention = None  # or "forever", or the first day that the input keeps whole
        self.erased, self.erased_ahead = set(), {}

    def is_early(self, number):
        return number > day_of_today()

    def publish(self, number, game):
        read = dict(self.input.get(number, {}))
        erased = self.erased_ahead.get(number, set()) if self.is_early(number) else self.erased
        self.days[number] = Day(game, read, {key: row for key, row in read.items() if key not in erased})

    def forget(self, key):
        self.erased.add(key)
        for number, day in self.days.items():
            self.erased_ahead.setdefault(number, set()).add(key)
            if not day.expired:
                day.rows.pop(key, None)

    def run(self, first=None, last=None, force=False):
        """Return the days that fail."""
        named = range(first, (last or first) + 1) if first else ()
        neighbours = {number: day.game for number, day in self.days.items() if not self.is_early(number)}
        failed = set()
        for number in sorted({*self.input, *self.days}) if self.input else ():
            is_asked = not first or number in named
            takes_job = is_asked and bool(force or last)
            if number in self.days:
                overrides = force and list(named) == [number]
                succeeded = self.follow(number, is_asked, number in named, takes_job, force and is_asked, overrides)
            else:
                succeeded = not is_asked or self.add(number, takes_job, neighbours)
            failed |= set() if succeeded else {number}
        self.expire(named)
        return failed

    def add(self, number, takes_job, neighbours):
        after = [day for day in neighbours if day > number]
        if takes_job or self.has_versions or not after:
            self.publish(number, self.game)
            return True
        before = neighbours[max((day for day in neighbours if day < number), default=min(after))]
        if before.number == neighbours[min(after)].number:
            self.publish(number, before)
        return number in self.days

    def follow(self, number, is_asked, is_named, takes_job, force, overrides):
        day, rows = self.days[number], self.input.get(number, {})
        is_fewer = len(rows) < len(day.read)
        if (day.expired and not (is_named and rows)) or not (is_asked or is_fewer or day.rows.keys() - rows.keys()):
            return True
        is_reworded = takes_job and not day.expired and replace(day.game, top=self.game.top) == self.game
        if is_fewer and not overrides and not self.may_lose_rows(number):
            stays = self.retention is not None or number < min(self.input)
            if stays and is_reworded:
                day.game = self.game
            return stays
        has_changed = rows != day.read or day.expired
        if not rows:
            if day.read:
                self.publish(number, day.game)
        elif has_changed or day.damaged or force or (takes_job and day.game.number != self.game.number):
            self.publish(number, self.game if takes_job or (has_changed and self.is_early(number)) else day.game)
        elif is_reworded:
            day.game = self.game
        return True

    def may_lose_rows(self, number):
        return self.retention == "forever" or (self.retention is not None and number >= self.retention)

    def give_reasons(self, number):
        """Return whether the day takes them."""
        day = self.days[number]
        if day.game.meaning == self.game.meaning:
            day.game = replace(day.game, top=self.game.top)
        self.expire([number])
        return day.game.meaning == self.game.meaning

    def expire(self, spared):
        newest = max(number for number in self.days if not self.is_early(number))
        for number, day in self.days.items():
            day.expired |= newest - number >= KEEP_DAYS and number not in spared

    # What the tables should hold.

    def predictions(self, days=None):
        """Of the days as they are, or as they were at some time, less what has been erased or has expired since."""
        return {
            (number, key): day.game.prediction(row)
            for number, day in (self.days if days is None else days).items()
            if not self.days.get(number, day).expired
            for key, row in day.rows.items()
        }

    def reasons(self):
        return {
            (number, key, rank): code
            for number, day in self.days.items()
            if not day.expired
            for key, row in day.rows.items()
            for rank, code in enumerate(day.game.reasons(row), 1)
        }

    def cells(self):
        """Yield each line's day, version and segment, with its game and rows. No segment here has ten rows."""
        for number, day in self.days.items():
            cells = {}
            for row in day.rows.values():
                for segment in (None,) if day.expired else (None, row.channel):
                    cells.setdefault((number, row.version if self.has_versions else None, segment), []).append(row)
            yield from ((cell, day.game, rows) for cell, rows in cells.items())
