"""How many attempts each job has had, for experiments whose archive does not say."""

import msgspec

from rota.api.stores.history import HistoryStore
from rota.projections.history import AttemptRecord
from rota.schemas.base.indices import Indices, Ranges

# With max(), SQLite takes the other columns from the row that has the maximum.
_LAST_OF_SEVERAL = """SELECT record, max(position) FROM attempts WHERE experiment = ?
                      GROUP BY grp, idx HAVING count(*) > 1"""


def above_one(store: HistoryStore, experiment: int) -> dict[str, dict[int, Ranges]]:
    """By group and by the number of their last attempt, the jobs that have had several."""
    found: dict[str, dict[int, Indices]] = {}
    for data, _ in store.db.execute(_LAST_OF_SEVERAL, (experiment,)):
        last = msgspec.msgpack.decode(data, type=AttemptRecord)
        found.setdefault(last.group, {}).setdefault(last.number, Indices()).add(last.index, last.index + 1)
    return {group: {number: jobs.ranges() for number, jobs in each.items()} for group, each in found.items()}
