"""Defines where a job's rows are: its input and its background."""

import datetime as dt
import zoneinfo
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from shapjobs.config.database import SqlRows
from shapjobs.config.section import Address, Names, Scalar, Section, Zone, as_list, plain

SOURCE_COLUMNS = ("source_file", "source_row")  # identify a row where the job names no keys


def _as_renames(value: Any) -> Any:
    """Turn `keep`, a name or a list of names and mappings, into one mapping of input names to output names."""
    value = as_list(value)
    if not isinstance(value, list):
        return value
    renames: dict[str, Any] = {}
    for item in value:
        renames.update(item if isinstance(item, dict) else {str(item): item})
    return renames


def _as_alternatives(filters: Any) -> Any:
    """Read filters as pyarrow does, where a flat list of conditions is one alternative."""
    if not isinstance(filters, list | tuple) or not filters:
        return filters
    first = filters[0]
    if isinstance(first, str):
        return [[filters]]
    return [filters] if isinstance(first, list | tuple) and first and isinstance(first[0], str) else filters


Operator = Literal["=", "==", "!=", "<", "<=", ">", ">=", "in", "not in"]
Condition = tuple[str, Operator, Annotated[Scalar | list[Scalar], BeforeValidator(plain)]]
Filters = Annotated[
    list[list[Condition]], BeforeValidator(_as_alternatives, Condition | list[Condition] | list[list[Condition]])
]


class BadRows(Section):
    max_fraction: float = Field(0, ge=0, le=1)
    """The share of rows that may be rejected before the run fails."""


class IcebergTable(Section):
    catalog: str = "default"
    """Its name in pyiceberg's own settings."""
    table: str
    """With its namespace, as in risk.scores."""


class Data(Section):
    path: Address = ""
    """A Parquet file, a folder of them or a Delta table."""
    iceberg: IcebergTable | None = None
    """An Iceberg table, in place of `path`."""
    sql: SqlRows | None = None
    """A table, view or query in a database, in place of `path`."""

    @model_validator(mode="after")
    def _one_source_of_rows(self) -> Self:
        sources = sum(["path" in self.model_fields_set, bool(self.iceberg), bool(self.sql)])
        if sources != 1:
            raise ValueError(
                "takes only one of `path`, `iceberg` and `sql`" if sources else "needs a `path`, or `iceberg` or `sql`"
            )
        return self

    @property
    def address(self) -> str:
        if self.sql:
            return self.sql.address
        return f"{self.iceberg.catalog}.{self.iceberg.table}" if self.iceberg else self.path


class InputSettings(Section):
    keys: Names = []
    """Columns that identify a row. Without them, rows carry source_file and source_row."""
    keep: Annotated[
        dict[str, str], BeforeValidator(_as_renames, str | list[str | dict[str, str]] | dict[str, str])
    ] = {}
    """Columns to copy to the output. A mapping such as {prediction: scored} renames them."""
    keep_features: bool = False
    """Also publish the table `inputs`, with the values that each row was explained from."""
    date_column: str | None = Field(None, pattern=r"^[^\W_][\w -]*$", max_length=100)
    """Makes the job daily, and names the output's day column. Without `date_from`, the input has it too."""
    date_from: Names = []
    """The column that gives each row's day: a date, a timestamp or such a text. Or three: year, month and day."""
    timezone: Zone = "UTC"
    """The time zone at whose midnight a day begins. It also says which date is today."""
    source_timezone: Zone | None = None
    """Where the times in `date_from` were written, if they have no zone of their own."""
    ready_marker: str | None = Field(None, pattern=r"^[^/]+$")
    """A file such as _SUCCESS. A day runs once each of its folders contains it."""
    filters: Filters = []
    """Only rows that pass are explained, as in [[score, ">=", 0.5]]. A list of such lists means either."""
    bad_rows: BadRows = BadRows()
    """How many rows may be rejected, because the model cannot take them."""

    @property
    def output_keys(self) -> dict[str, str]:
        """Map each key's name in the input to its name in the output. The day is only in the folder's name."""
        return self._output_names(self.keys or SOURCE_COLUMNS)

    @property
    def output_columns(self) -> dict[str, str]:
        """Map the names of the keys and the kept columns in the input to their names in the output."""
        return self.output_keys | self._output_names(self.keep)

    def _output_names(self, columns: Iterable[str]) -> dict[str, str]:
        """Map columns to their output names. The day column is left out, since the folder's name holds it."""
        names = {name: self.keep.get(name, name) for name in columns}
        day_column = self.date_column if self.date_from in ([], [self.date_column]) else None
        return {name: output_name for name, output_name in names.items() if not name == output_name == day_column}

    @property
    def day_columns(self) -> list[str]:
        """Return the columns, or the folders, that give a row its day."""
        return self.date_from or ([self.date_column] if self.date_column else [])

    @property
    def cutting_zone(self) -> str:
        """Return the zone whose midnight begins a day. It is UTC if days come from folders or from three columns."""
        return self.timezone if len(self.date_from) == 1 else "UTC"

    def today(self) -> dt.date:
        return dt.datetime.now(zoneinfo.ZoneInfo(self.timezone)).date()

    @model_validator(mode="before")
    @classmethod
    def _default_date_column(cls, keys: Any) -> Any:
        unnamed = isinstance(keys, dict) and keys.get("date_from") and not keys.get("date_column")
        return keys | {"date_column": "date"} if unnamed else keys

    @model_validator(mode="after")
    def _one_source_of_days(self) -> Self:
        if len(self.date_from) not in (0, 1, 3):
            raise ValueError("`date_from` is one column, or three: [year, month, day]")
        if self.timezone != "UTC" and not self.date_column:
            raise ValueError("`timezone` needs `date_from` or `date_column`")
        if self.source_timezone and len(self.date_from) != 1:
            raise ValueError("`source_timezone` needs `date_from`, with one column of timestamps")
        return self

    @model_validator(mode="after")
    def _keys_tell_rows_apart(self) -> Self:
        if self.keys == [self.date_column]:
            raise ValueError("`keys` needs a column besides the `date_column`")
        return self


class InputSpec(InputSettings, Data):
    retention_days: Literal["forever"] | Annotated[int, Field(gt=0, le=36_600)] | None = None
    """How many days, with today, the input keeps whole. A published day that is older never loses rows."""

    @model_validator(mode="after")
    def _retention_needs_days(self) -> Self:
        if self.retention_days and not self.date_column:
            raise ValueError("`retention_days` needs a daily job. Set `date_column` or `date_from`")
        return self

    @model_validator(mode="after")
    def _database_rows_have_keys(self) -> Self:
        if self.sql and not self.keys:
            raise ValueError("rows in a database have no order by which to know them. Name their `keys`")
        return self


class BackgroundSettings(Section):
    rows: int | None = Field(None, gt=0)
    """Take a seeded sample of this many rows. The default is every row."""
    seed: int = Field(0, ge=0, lt=2**63)
    """The seed of that sample."""
    filters: Filters = []
    """Only rows that pass are used. They are written as input.filters are."""


class Background(BackgroundSettings, Data):
    pass
