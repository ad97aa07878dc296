"""Which rows of which files lie in each day. Statistics answer where they can, and the day's column where not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from shapjobs.filesystem.location import FileInfo
from shapjobs.sources.base import Source
from shapjobs.sources.dataset import DayShare, InputFile, Span, whole_spans
from shapjobs.sources.day_reader import DayReader
from shapjobs.sources.days import NO_DAY, Bounds, DayRule
from shapjobs.sources.listing import Files, refuse_unfinished
from shapjobs.sources.reader import checking, not_deleted


@dataclass
class FileDays:
    """It is complete for the days from `first` to `last`."""

    info: FileInfo
    first: int
    last: int
    spans: dict[int, list[Span] | None] = field(default_factory=dict)  # None where the whole file is of one day
    dayless: int = 0

    def shares(self, first: int, last: int) -> Iterator[DayShare]:
        for day, spans in self.spans.items():
            if first <= day <= last:
                yield DayShare(**vars(self.info), day=day, spans=None if spans is None else tuple(spans))


class Survey:
    """It remembers each file for as long as that stays the same."""

    def __init__(self, source: Source, rule: DayRule) -> None:
        self._source, self._rule = source, rule
        self.known: dict[str, FileDays] = {}

    def of(self, files: Files, first: int, last: int) -> dict[str, FileDays]:
        new = [name for name, info in files.items() if not self._knows(name, info, first, last)]
        bounds = [self._source.file_bounds(new, column) for column in self._rule.columns]

        def survey(name: str, verdict: tuple[int | None, int | None]) -> FileDays:
            found, (day, dayless) = FileDays(files[name], first, last), verdict
            if day is not None:
                found.spans[day] = None
            elif dayless == 0 or (dayless and not self._source.has_deleted(name)):
                found.dayless = dayless
            else:
                self._look_inside(name, found)
            return found

        self.known.update(
            zip(new, self._source.root.map(survey, new, self._verdicts(bounds, first, last)), strict=True)
        )
        return {name: self.known[name] for name in files}

    def _knows(self, name: str, info: FileInfo, first: int, last: int) -> bool:
        known = self.known.get(name)
        return known is not None and known.info == info and known.first <= first and last <= known.last

    def _verdicts(self, bounds: Sequence[Bounds], first: int, last: int) -> list[tuple[int | None, int | None]]:
        """The day of all its rows, if there is one; and, if it has none of the days sought, its rows without any."""
        earliest, latest = self._rule.reach(bounds)
        nulls = np.array([each.nulls for each in bounds])
        countable = (nulls >= 0).all(axis=0) & ((nulls > 0).sum(axis=0) <= 1)
        one_day = (earliest == latest) & (nulls == 0).all(axis=0)
        elsewhere = countable & ((latest < first) | (earliest > last))
        rows = zip(earliest.tolist(), one_day, nulls.sum(axis=0).tolist(), elsewhere, strict=True)
        return [(day if whole else None, dayless if outside else None) for day, whole, dayless, outside in rows]

    def _look_inside(self, name: str, found: FileDays) -> None:
        refuse_unfinished(self._source.root, name)
        reader, deleted = DayReader(self._source, name), self._source.deleted(name)
        verdicts = self._verdicts(reader.bounds(), found.first, found.last)
        for (start, stop, rows), (day, dayless) in zip(whole_spans(reader.row_groups, deleted), verdicts, strict=True):
            if not rows:
                continue
            if day is not None:
                _add(found, day, (start, stop, rows))
            elif dayless == 0 or (dayless and rows == stop - start):
                found.dayless += dayless
            else:
                with checking(self._source, InputFile(name, found.info.size, found.info.version, ())):
                    days = reader.between(start, stop)
                positions = np.flatnonzero(not_deleted(np.arange(start, stop), deleted))
                for day, span in _spans(days[positions], start + positions):
                    _add(found, day, span)


def _add(found: FileDays, day: int, span: Span) -> None:
    if day == NO_DAY:
        found.dayless += span[2]
    else:
        found.spans[day] = [*(found.spans.get(day) or ()), span]


def _spans(days: np.ndarray, positions: np.ndarray) -> Iterator[tuple[int, Span]]:
    """From each day's first row to its last."""
    order = np.argsort(days, kind="stable")
    days, positions = days[order], positions[order]
    starts = np.flatnonzero(np.diff(days, prepend=NO_DAY - 1))
    for start, stop in zip(starts.tolist(), [*starts[1:].tolist(), len(days)], strict=True):
        yield int(days[start]), (int(positions[start]), int(positions[stop - 1]) + 1, stop - start)
