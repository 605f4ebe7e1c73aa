"""`apply(state, fact)`: the fold of the journal. It decides nothing, so old history replays under any policy."""

from rota.projections.apply import (
    attempts,
    cluster,
    credentials,
    experiments,
    groups,
    nodes,
    notifications,
    prefetch,
    schedules,
    seals,
    searches,
    storage,
)
from rota.projections.apply.table import EFFECTS
from rota.projections.live.state import BrokenInvariant, State
from rota.schemas.journal.facts import Fact

__all__ = [
    "apply",
    "attempts",
    "cluster",
    "credentials",
    "experiments",
    "groups",
    "nodes",
    "notifications",
    "prefetch",
    "schedules",
    "seals",
    "searches",
    "storage",
]


def apply(state: State, fact: Fact) -> None:
    """Apply one fact. Raises `BrokenInvariant` if it cannot follow from the state, which must then be discarded."""
    state.position += 1
    state.now = fact.at
    try:
        EFFECTS[type(fact)](state, fact)
    except (LookupError, ValueError) as error:
        raise BrokenInvariant(
            f"fact {state.position}, {fact.__struct_config__.tag}, does not fit the state: {error!r}"
        ) from error
