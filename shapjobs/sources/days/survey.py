"""Finds which rows of which files lie in each day. Statistics answer where they can, and the day's column where not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from shapjobs.sources.base import Source
from shapjobs.sources.dataset import DayShare, InputFile, Span, whole_spans
from shapjobs.sources.day_reader import DayReader
from shapjobs.sources.day_rule import NO_DAY, Bounds, DayRule
from shapjobs.sources.listing import Files, refuse_unfinished
from shapjobs.sources.reader import checking, not_deleted
from shapjobs.storage.location import FileInfo

ELSEWHERE = NO_DAY - 1


@dataclass
class FileDays:
    """Says where one file has the rows of each day. It is complete for the days from `first` to `last`."""

    info: FileInfo
    first: int
    last: int
    spans: dict[int, list[Span] | None] = field(default_factory=dict)  # None where the whole file is of one day
    has_dayless: bool = False  # in the parts that were looked at

    def shares(self, first: int, last: int) -> Iterator[DayShare]:
        for day, spans in self.spans.items():
            if first <= day <= last:
                yield DayShare(**vars(self.info), day=day, spans=None if spans is None else tuple(spans))


class Survey:
    """Finds the days of files, and remembers each file for as long as that stays the same."""

    def __init__(self, source: Source, rule: DayRule) -> None:
        self._source = source
        self._rule = rule
        self.known: dict[str, FileDays] = {}

    def of(self, files: Files, first: int, last: int) -> dict[str, FileDays]:
        new = [name for name, info in files.items() if not self._knows(name, info, first, last)]
        bounds = [self._source.file_bounds(new, column) for column in self._rule.columns]

        def survey(name: str, verdict: int | None) -> FileDays:
            found = FileDays(files[name], first, last)
            if verdict is None:
                self._look_inside(name, found)
            elif verdict != ELSEWHERE:
                found.spans[verdict] = None
            return found

        self.known.update(
            zip(new, self._source.root.map(survey, new, self._verdicts(bounds, first, last)), strict=True)
        )
        return {name: self.known[name] for name in files}

    def _knows(self, name: str, info: FileInfo, first: int, last: int) -> bool:
        known = self.known.get(name)
        return known is not None and known.info == info and known.first <= first and last <= known.last

    def _verdicts(self, bounds: Sequence[Bounds], first: int, last: int) -> list[int | None]:
        """Return for each file or part the day of all its rows, ELSEWHERE, or None if its rows must be read."""
        earliest, latest = self._rule.reach(bounds)
        # Statistics leave NaN out, and do not count it among the nulls.
        is_full = [(column.nulls == 0) & (not pa.types.is_floating(column.low.type)) for column in bounds]
        one_day = (earliest == latest) & np.all(is_full, axis=0)
        elsewhere = (latest < first) | (earliest > last)
        rows = zip(earliest.tolist(), one_day, elsewhere, strict=True)
        return [day if whole else ELSEWHERE if outside else None for day, whole, outside in rows]

    def _look_inside(self, name: str, found: FileDays) -> None:
        refuse_unfinished(self._source.root, name)
        reader = DayReader(self._source, name)
        deleted = self._source.deleted(name)
        verdicts = self._verdicts(reader.bounds(), found.first, found.last)
        for (start, stop, rows), verdict in zip(whole_spans(reader.row_groups, deleted), verdicts, strict=True):
            if not rows or verdict == ELSEWHERE:
                continue
            if verdict is not None:
                _add(found, verdict, (start, stop, rows))
            else:
                with checking(self._source, InputFile(name, found.info.size, found.info.version, ())):
                    days = reader.between(start, stop)
                positions = np.flatnonzero(not_deleted(np.arange(start, stop), deleted))
                for day, span in _spans(days[positions], start + positions):
                    _add(found, day, span)


def _add(found: FileDays, day: int, span: Span) -> None:
    if day == NO_DAY:
        found.has_dayless = True
    else:
        found.spans[day] = [*(found.spans.get(day) or ()), span]


def _spans(days: np.ndarray, positions: np.ndarray) -> Iterator[tuple[int, Span]]:
    """Yield each day with the span from its first row to its last."""
    order = np.argsort(days, kind="stable")
    days = days[order]
    positions = positions[order]
    starts = np.flatnonzero(np.diff(days, prepend=NO_DAY - 1))
    for start, stop in zip(starts.tolist(), [*starts[1:].tolist(), len(days)], strict=True):
        yield int(days[start]), (int(positions[start]), int(positions[stop - 1]) + 1, stop - start)
