"""The effects of the facts in `rota.schemas.journal.facts.seals`."""

from rota.projections.apply.table import effect
from rota.projections.live.state import State
from rota.schemas.journal import facts


@effect
def sealed(state: State, fact: facts.JournalSealed) -> None:
    """No effect on the live state. The audit checks the seal."""
