"""The requests and answers with which a client pages through the tables of `rota.schemas.http.tables`.

The gateway keeps nothing for a client, and every cursor is valid at every gateway of the cluster.
"""

from typing import Annotated, Any

from msgspec import Meta, Struct

from rota.schemas.base.bounds import Count
from rota.schemas.http.tables import TABLES

MSGPACK = "application/vnd.msgpack"
MAX_FACTS = 16_384
"""The most facts that one request turns into rows."""


class JournalCursor(Struct, frozen=True):
    """How far the journal has been turned into rows."""

    position: int = 1
    """The next fact to read."""
    jobs: int = 0
    """How many rows of `jobs` that fact has given already. One fact may end millions of jobs."""
    timeline: str = ""
    """The timeline of the fact at `last_read`."""

    @property
    def last_read(self) -> int:
        return self.position if self.jobs else self.position - 1


class Plan(Struct):
    """What there is to export now."""

    position: int
    """The journal's last position."""
    timeline: str
    projects: list[str]
    """The projects to which the caller's token is limited. Empty means all."""
    since: float | None
    start: JournalCursor
    """Where a new export begins: at the first fact that is not before `since`."""


class Mark(Struct, array_like=True):
    """The time of a node's last exported reading, and a checksum for each of its stored rows of that time."""

    time: float
    seen: list[int]


class Shortcut(Struct, array_like=True):
    """The row of a gateway's series database at which a search stopped. It saves time, and decides nothing."""

    gateway: str
    rowid: Count
    time: float


class SeriesCursor(Struct):
    """How far each node's readings have been exported. A node's readings arrive in the order of their times."""

    marks: dict[str, Mark] = {}
    shortcuts: dict[str, Shortcut] = {}


class SeriesRequest(Struct):
    """A request for the rows of `metrics` or `resources` after a cursor, and not before the time `since`."""

    timeline: Annotated[str, Meta(max_length=256)]
    cursor: SeriesCursor
    since: float | None = None


class Rows(Struct):
    """Rows of one table, as the values of each column. That form costs a client least to decode and to write."""

    count: int
    columns: dict[str, list[Any]]

    @classmethod
    def of(cls, table: str, values: list[Any]) -> "Rows":
        """From all the values of the first row, followed by those of the second, and so on."""
        names = TABLES[table].__struct_fields__
        return cls(
            len(values) // len(names), {name: values[at :: len(names)] for at, name in enumerate(names)}
        )


class JournalChunk(Struct):
    """The rows that some consecutive facts give, by table."""

    tables: dict[str, Rows]
    cursor: JournalCursor


class SeriesChunk(Struct):
    """Some rows of `metrics` or `resources`."""

    rows: Rows
    cursor: SeriesCursor
    more: bool


class Exported(Struct):
    """What a run of an export has done: the rows that it added to each table, and the position that it reached."""

    rows: dict[str, int]
    position: int
