"""Audit the journal by replaying it from Kafka. This runs in a worker process, and uses no cached state."""

from rota.config.kafka import KafkaSettings
from rota.projections.audit import Auditor
from rota.projections.journal import DamagedJournal
from rota.schemas import views
from rota.streams.journal.reader import JournalReader


def audit_journal(kafka: KafkaSettings, live: tuple[int, bytes] | None) -> views.Audit:
    auditor = Auditor(live)
    try:
        with JournalReader(kafka) as reader:
            for facts in reader.catch_up():
                auditor.observe(facts)
    except DamagedJournal as error:
        auditor.violations.append(str(error))
    auditor.finish()
    return views.Audit(auditor.facts, auditor.violations)
