"""The effects of facts about groups that are deferred, or whose jobs a node has declined."""

from rota.projections.apply.table import effect
from rota.projections.live.experiment import Deferral, Group
from rota.projections.live.state import State
from rota.projections.live.transitions import set_deferral
from rota.schemas.journal import facts


@effect
def deferred(state: State, fact: facts.GroupDeferred) -> None:
    set_deferral(state, _group(state, fact), Deferral(fact.message, fact.until, fact.nodes))


@effect
def excluded(state: State, fact: facts.GroupExcluded) -> None:
    group = _group(state, fact)
    state.queue.remove(group)
    group.excluded[fact.node] = fact.message
    state.queue.update(state.experiments[fact.experiment], group)


@effect
def resumed(state: State, fact: facts.GroupResumed) -> None:
    group = _group(state, fact)
    if fact.actor is not None or fact.without_folder:
        state.queue.remove(group)
        group.lack_folder = list(group.excluded) if fact.without_folder else []
        group.excluded, group.without_folder = {}, fact.without_folder
    set_deferral(state, group, None)


def resume_groups_awaiting(state: State, node: str) -> None:
    """Requeue the groups that wait for inputs on this node, now that those can be fetched or are known to be gone."""
    for group in list(state.awaiting_nodes.values()):
        if group.deferral is not None and node in group.deferral.nodes:
            set_deferral(state, group, None)


def _group(state: State, fact: facts.GroupFact) -> Group:
    return state.experiments[fact.experiment].groups[fact.group]
