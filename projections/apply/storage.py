"""The effects of the facts in `rota.schemas.journal.facts.storage`."""

from rota.projections.apply.table import effect
from rota.projections.live.state import State
from rota.projections.live.storage import WHOLE_EXPERIMENT, covers
from rota.schemas.journal import facts


@effect
def pinned(state: State, fact: facts.OutputsPinned) -> None:
    pins = state.storage.pins
    pins[fact.experiment] = [*pins.get(fact.experiment, ()), fact.part or WHOLE_EXPERIMENT]


@effect
def unpinned(state: State, fact: facts.OutputsUnpinned) -> None:
    pins, lifted = state.storage.pins, fact.part or WHOLE_EXPERIMENT
    if left := [pin for pin in pins.pop(fact.experiment, ()) if not covers(lifted, pin)]:
        pins[fact.experiment] = left


@effect
def expired(state: State, fact: facts.OutputsExpired) -> None:
    """No effect on the live state. The gateway's history remembers it."""
