"""Usage accounting in the history database.

The table `holdings` has a row for each rank that ended. The rows of one transaction form a *block*, whose sums are
stored too. A query uses the sums of blocks that lie wholly in its time range, and single rows only for the rest.
"""

import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

from rota.api.stores.history import OWNER_MATCHES, Filter
from rota.projections.usage import Tally
from rota.schemas.base import codec
from rota.schemas.journal.facts import RankEnded
from rota.schemas.spec.experiment import WHOLE

_SUMS = """
    total(cpu * share), total(gpu * share), sum(cpu_used * share), sum(gpu_used * share),
    total(iif(cpu_used IS NULL, 0, cpu * share)), total(iif(gpu_used IS NULL, 0, gpu * share))"""

_ADD_BLOCK = """
    INSERT INTO blocks SELECT max(position), min(position), min(ended_at - seconds), max(ended_at)
    FROM holdings WHERE position > :after"""

_ADD_TALLIES = f"""
    INSERT INTO tallies SELECT (SELECT max(last) FROM blocks), experiment, sum(rank = 0), {_SUMS}
    FROM (SELECT *, 1 AS share FROM holdings WHERE position > :after) GROUP BY experiment"""

_EXPERIMENT_MATCHES = f"""{OWNER_MATCHES} AND (:state IS NULL OR :state = coalesce(
        json_extract(:live, '$."' || experiment || '"'),
        (SELECT state FROM summaries WHERE summaries.id = experiment ORDER BY position DESC LIMIT 1)
    ))"""

_USAGE = f"""
    WITH touched AS (
        SELECT first, last, :node IS NULL AND began_at >= :since AND ended_at <= :until AS whole
        FROM blocks WHERE last <= :position AND ended_at >= :since AND began_at <= :until
    ), shares AS (
        SELECT holdings.*,
            1 - ifnull((max(0, ended_at - :until) + max(0, :since - ended_at + seconds)) / seconds, 0) AS share
        FROM touched CROSS JOIN holdings ON position BETWEEN first AND last
        WHERE NOT whole AND ended_at >= :since AND ended_at - seconds <= :until AND (:node IS NULL OR node = :node)
    ), parts AS (
        SELECT tallies.* FROM touched CROSS JOIN tallies ON block = last WHERE whole
        UNION ALL
        SELECT 0, experiment, sum(rank = 0 OR :node IS NOT NULL), {_SUMS} FROM shares GROUP BY experiment
    )
    SELECT user, project, sum(attempts), total(cpu), total(gpu), sum(cpu_used), sum(gpu_used),
        total(cpu_measured), total(gpu_measured)
    FROM parts CROSS JOIN experiments ON id = experiment
    WHERE {_EXPERIMENT_MATCHES}
    GROUP BY user, project"""

_BLOCKS = """SELECT last, began_at, ended_at FROM blocks
             WHERE last <= :position AND ended_at >= :since AND began_at <= :until ORDER BY last"""

_BLOCK_SUMS = f"""
    SELECT user, project, sum(attempts), total(cpu), total(gpu), sum(cpu_used), sum(gpu_used),
        total(cpu_measured), total(gpu_measured)
    FROM json_each(:blocks) AS wanted CROSS JOIN tallies ON block = wanted.value
    CROSS JOIN experiments ON experiments.id = experiment
    WHERE {_EXPERIMENT_MATCHES} GROUP BY user, project"""

_RANKS = f"""
    SELECT holdings.position, holdings.ended_at, seconds, node, rank, user, project, cpu, gpu, cpu_used, gpu_used
    FROM json_each(:blocks) AS wanted CROSS JOIN blocks ON last = wanted.value
    CROSS JOIN holdings ON holdings.position BETWEEN first AND last
    CROSS JOIN experiments ON experiments.id = experiment
    WHERE holdings.ended_at >= :since AND holdings.ended_at - seconds <= :until
    AND (:node IS NULL OR node = :node) AND {_EXPERIMENT_MATCHES}"""


class EndedRank(NamedTuple):
    """A row of `holdings` with its owner. The last four fields are CPU-seconds and GPU-seconds."""

    position: int
    ended_at: float
    seconds: float
    node: str
    rank: int
    user: str
    project: str
    cpu: float
    gpu: float
    cpu_used: float | None
    gpu_used: float | None


def holding(position: int, fact: RankEnded) -> tuple[object, ...]:
    """The `holdings` row of an ended rank: its allocated and its measured CPU-seconds and GPU-seconds."""
    seconds, used = fact.held_seconds, fact.usage
    return (
        position,
        fact.at,
        seconds,
        fact.experiment,
        fact.node,
        fact.rank,
        seconds * fact.cpu_millis / WHOLE,
        seconds * fact.gpu_millis / WHOLE,
        used.cpu_seconds,
        used.gpu_seconds,
    )


def add_block(db: sqlite3.Connection, after: int) -> None:
    """Store the sums of the `holdings` rows after a position, in the transaction that wrote them.

    There must be at least one such row.
    """
    db.execute(_ADD_BLOCK, {"after": after})
    db.execute(_ADD_TALLIES, {"after": after})


def tallies(db: sqlite3.Connection, wanted: Filter, live: dict[int, str], position: int) -> list[Tally]:
    """Usage by user and project, of the ranks that had ended by `position`, which must be where a flush ended.

    `live` gives the states of the experiments that are not archived.
    """
    return [Tally(*row) for row in db.execute(_USAGE, _parameters(wanted, live, position))]


class Holdings:
    """The usage that `tallies` sums up, in finer parts: by block, or by rank."""

    def __init__(self, db: sqlite3.Connection, wanted: Filter, live: dict[int, str], position: int) -> None:
        self._db, self._parameters = db, _parameters(wanted, live, position)

    def blocks(self) -> Iterator[tuple[int, float, float]]:
        """Each block that overlaps the time range: its id, its earliest start and its latest end."""
        return self._db.execute(_BLOCKS, self._parameters)

    def sums(self, blocks: list[int]) -> Iterator[Tally]:
        """The whole usage of these blocks by user and project, whatever the filter's time range and node."""
        return map(Tally._make, self._of_blocks(_BLOCK_SUMS, blocks))

    def ranks(self, blocks: list[int]) -> Iterator[EndedRank]:
        return map(EndedRank._make, self._of_blocks(_RANKS, blocks))

    def _of_blocks(self, query: str, blocks: list[int]) -> sqlite3.Cursor:
        return self._db.execute(query, self._parameters | {"blocks": codec.dump(blocks).decode()})


def _parameters(wanted: Filter, live: dict[int, str], position: int) -> dict[str, Any]:
    since, until = wanted.times()
    given = {"since": since, "until": until, "position": position, "live": codec.encode(live).decode()}
    return wanted.parameters() | given
