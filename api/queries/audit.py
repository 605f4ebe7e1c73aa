"""Audit and seal the journal by reading it from Kafka. This runs in a worker process, and trusts no cached state."""

from contextlib import closing
from functools import partial
from pathlib import Path

from rota.api.ingest.journal import DAMAGE
from rota.api.queries import stored_facts
from rota.api.queries.paging import MAX_POSITION
from rota.api.stores.history import HistoryStore
from rota.config.kafka import KafkaSettings
from rota.projections.audit import audit
from rota.projections.journal import DamagedJournal
from rota.projections.seals import RunningHash
from rota.schemas import views
from rota.schemas.base.seals import Seal
from rota.schemas.journal.facts import JournalSealed
from rota.streams.journal.reader import read_stored


def audit_journal(
    kafka: KafkaSettings, history_path: Path, seal: Seal | None, live: tuple[int, bytes] | None
) -> views.Audit:
    return audit(partial(read_stored, kafka), seal, live, _sealed_positions(history_path))


def seal_journal(kafka: KafkaSettings, earlier: Seal | None) -> Seal:
    """The seal of the whole journal. Raises DamagedJournal, as when the `earlier` seal no longer holds."""
    running = RunningHash([earlier.position] if earlier else [])
    for stored in read_stored(kafka):
        running.add(stored.lines, stored.number)
    if earlier and running.seals.get(earlier.position) != earlier:
        raise DamagedJournal(f"The last published seal, {earlier}, no longer holds: run `rota audit`.")
    return running.seal()


def _sealed_positions(history_path: Path) -> list[int]:
    """The positions that published seals cover, by the gateway's database. They only spare the audit a second pass."""
    try:
        with closing(HistoryStore.reading(history_path)) as store:
            found = stored_facts.search(store, [JournalSealed], 1, MAX_POSITION)
            return [fact.position for _, fact in found if isinstance(fact, JournalSealed)]
    except DAMAGE:
        return []
