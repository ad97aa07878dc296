"""Finds which rows of which files lie in each day: from statistics if possible, or else from the day's columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from shapjobs.sources.base import Source
from shapjobs.sources.dataset import DayShare, InputFile, RowSpan, whole_spans
from shapjobs.sources.day_reader import DayReader
from shapjobs.sources.day_rule import NO_DAY, Bounds, DayRule
from shapjobs.sources.listing import Files, refuse_unfinished
from shapjobs.sources.reader import checking, not_deleted
from shapjobs.storage.location import FileInfo

ELSEWHERE = NO_DAY - 1  # stands for the day of a file or part whose rows all lie outside the days asked for


@dataclass
class FileDays:
    """Records where one file has the rows of each day. It is complete for the days from `first` to `last`."""

    info: FileInfo
    first: int
    last: int
    spans: dict[int, list[RowSpan] | None] = field(default_factory=dict)  # None where the whole file is of one day
    has_dayless: bool = False  # True if a part that was read has a row without a day

    def shares(self, first: int, last: int) -> Iterator[DayShare]:
        for day, spans in self.spans.items():
            if first <= day <= last:
                yield DayShare(**vars(self.info), day=day, spans=None if spans is None else tuple(spans))


class Survey:
    """Finds the days of files, and caches the result for each file until that file changes."""

    def __init__(self, source: Source, rule: DayRule) -> None:
        self._source = source
        self._rule = rule
        self.known: dict[str, FileDays] = {}

    def of(self, files: Files, first: int, last: int) -> dict[str, FileDays]:
        """Return where each file has its rows of the days from `first` to `last`, surveying those not yet cached."""
        new = [name for name, info in files.items() if not self._knows(name, info, first, last)]
        bounds = [self._source.file_bounds(new, column) for column in self._rule.columns]

        def survey(name: str, verdict: int | None) -> FileDays:
            file_days = FileDays(files[name], first, last)
            if verdict is None:
                self._survey_row_groups(name, file_days)
            elif verdict != ELSEWHERE:
                file_days.spans[verdict] = None
            return file_days

        self.known.update(
            zip(new, self._source.root.map(survey, new, self._days_from_bounds(bounds, first, last)), strict=True)
        )
        return {name: self.known[name] for name in files}

    def _knows(self, name: str, info: FileInfo, first: int, last: int) -> bool:
        known = self.known.get(name)
        return known is not None and known.info == info and known.first <= first and last <= known.last

    def _days_from_bounds(self, bounds: Sequence[Bounds], first: int, last: int) -> list[int | None]:
        """Return for each file or part the day of all its rows, ELSEWHERE, or None if its rows must be read."""
        earliest, latest = self._rule.reach(bounds)
        # Statistics leave NaN out, and do not count it among the nulls.
        has_no_gaps = [(column.nulls == 0) & (not pa.types.is_floating(column.low.type)) for column in bounds]
        one_day = (earliest == latest) & np.all(has_no_gaps, axis=0)
        elsewhere = (latest < first) | (earliest > last)
        rows = zip(earliest.tolist(), one_day, elsewhere, strict=True)
        return [day if whole else ELSEWHERE if outside else None for day, whole, outside in rows]

    def _survey_row_groups(self, name: str, file_days: FileDays) -> None:
        """Add a file's spans to `file_days`, reading only the row groups whose statistics leave their days open."""
        refuse_unfinished(self._source.root, name)
        reader = DayReader(self._source, name)
        deleted = self._source.deleted(name)
        verdicts = self._days_from_bounds(reader.bounds(), file_days.first, file_days.last)
        for (start, stop, rows), verdict in zip(whole_spans(reader.row_groups, deleted), verdicts, strict=True):
            if not rows or verdict == ELSEWHERE:
                continue
            if verdict is not None:
                _add_span(file_days, verdict, (start, stop, rows))
            else:
                with checking(
                    self._source, InputFile(name, file_days.info.size, file_days.info.version, row_groups=())
                ):
                    days = reader.between(start, stop)
                positions = np.flatnonzero(not_deleted(np.arange(start, stop), deleted))
                for day, span in _spans_by_day(days[positions], start + positions):
                    _add_span(file_days, day, span)


def _add_span(file_days: FileDays, day: int, span: RowSpan) -> None:
    if day == NO_DAY:
        file_days.has_dayless = True
    else:
        file_days.spans[day] = [*(file_days.spans.get(day) or ()), span]


def _spans_by_day(days: np.ndarray, positions: np.ndarray) -> Iterator[tuple[int, RowSpan]]:
    """Yield each day with the span from its first row to its last."""
    order = np.argsort(days, kind="stable")
    days = days[order]
    positions = positions[order]
    starts = np.flatnonzero(np.diff(days, prepend=NO_DAY - 1))
    for start, stop in zip(starts.tolist(), [*starts[1:].tolist(), len(days)], strict=True):
        yield int(days[start]), (int(positions[start]), int(positions[stop - 1]) + 1, stop - start)
