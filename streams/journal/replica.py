"""A copy of the state that follows the journal, starting from the newest snapshot of that journal."""

import logging
from typing import Self

from rota.config.kafka import KafkaSettings
from rota.projections.apply import apply
from rota.projections.journal import DamagedJournal
from rota.projections.live.state import State
from rota.schemas.journal.facts import Fact
from rota.streams.journal.reader import JournalReader, StaleBookmark
from rota.streams.journal.snapshots import Snapshots

log = logging.getLogger(__name__)


class Replica:
    """A state, and the reader positioned just after the last fact applied to it."""

    def __init__(self, state: State, reader: JournalReader, slot: int | None = None) -> None:
        self.state = state
        self.reader = reader
        self.slot = slot
        """The slot of the snapshot that this replica started from, if any."""

    @classmethod
    def restore(cls, kafka: KafkaSettings, snapshots: Snapshots, *, lazy: bool = False) -> Self:
        """Load the newest usable snapshot, or start empty. Blocks. The caller then applies the rest of the journal."""
        for slot, state, bookmark in snapshots.newest_first():
            try:
                reader = JournalReader(kafka, bookmark, lazy=lazy)
            except StaleBookmark as error:
                log.warning("Ignoring the snapshot at position %d. %s", state.position, error)
            else:
                log.info("Starting from the snapshot at position %d", state.position)
                return cls(state, reader, slot)
        return cls(State(), JournalReader(kafka, lazy=lazy))

    def apply(self, fact: Fact) -> None:
        position = self.state.position + 1
        try:
            apply(self.state, fact)
        except Exception as error:
            raise DamagedJournal(
                f"The journal's fact {position} cannot follow from those before it ({error!r}): "
                "run `rota audit`, and restore a backup."
            ) from error
