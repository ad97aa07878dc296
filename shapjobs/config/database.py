"""Defines how a job names a database, and rows in it."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, SecretStr, model_validator

from shapjobs.common.fingerprint import fingerprint
from shapjobs.config.section import Section

# Strict about where the credentials end, since a driver quotes in its messages whatever it takes for the host.
_HOST = r"(\[[\w:.%]+\]|[^@?/:;&=,\s]*)(:\d*)?"
_URI = re.compile(
    r"(?P<scheme>[a-z]+)(\+\w+)?://(?P<login>([^@/?#%\s]|%[0-9a-fA-F]{2})*@)?"
    rf"(?P<place>{_HOST}(,{_HOST})*(/[^@?:;&=\s]*)?)(?P<options>\?[^@\s]*)?"
)


def _normalise_uri(uri: SecretStr) -> SecretStr:
    """Check a database's URI, and drop the driver from SQLAlchemy's spelling, as in postgresql+psycopg://."""
    match = _URI.fullmatch(uri.get_secret_value().strip())
    if not match:
        raise ValueError(
            "should look like postgresql://user:password@host:5432/database?option=value. Percent-encode the "
            "password: write @ as %40, / as %2F, % as %25 and a space as %20"
        )
    return SecretStr("{scheme}://{login}{place}{options}".format(**match.groupdict("")))


DatabaseUri = Annotated[SecretStr, AfterValidator(_normalise_uri)]


def shown(uri: SecretStr) -> str:
    """Return a database's address without the login and the options, either of which may hold a password."""
    match = _URI.fullmatch(uri.get_secret_value())
    assert match is not None
    return f"{match['scheme']}://{match['place']}"


class SqlRows(Section):
    uri: DatabaseUri
    """The database, as postgresql://user:password@host/database. Take it from the environment, as "${DB}"."""
    table: str | None = None
    """A table or a view, named as in a query, such as risk.scores."""
    query: str | None = None
    """A SELECT statement, in place of `table`."""
    row_security: bool = False
    """Read only the rows that row-level security shows this user. Without it, a table with such a policy is refused."""

    @model_validator(mode="after")
    def _one_relation(self) -> Self:
        if bool(self.table) == bool(self.query):
            raise ValueError("takes either a `table` or a `query`")
        return self

    @property
    def address(self) -> str:
        return f"{shown(self.uri)}/{self.table or f'query-{fingerprint(self.query)[:8]}'}"
