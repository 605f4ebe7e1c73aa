"""Orders follow from facts. Every reader counts them alike, so a new leader goes on with the same numbers."""

from rota.projections.experiment import Attempt
from rota.projections.node import Node
from rota.projections.state import State
from rota.schemas import grid
from rota.schemas.ids import Reason
from rota.schemas.orders import Order, Pause, RunErrand, Start, Stop, Sync, Unpause, Wanted
from rota.schemas.reports import MASTER_PORT


def issue(state: State, node: str, order: Order) -> None:
    state.nodes[node].ordered += 1
    if state.issued is not None:
        state.issued.append((node, order))


def issue_start(state: State, attempt: Attempt, number: int) -> None:
    rank = attempt.ranks[number]
    rank.ordered = True
    if state.issued is None:
        state.nodes[rank.node].ordered += 1  # spares readers the building of an order that nobody sends
    else:
        issue(state, rank.node, _start(state, attempt, number))
    if attempt.paused_at is not None:
        issue(state, rank.node, Pause(attempt.job, attempt.number, number))


def issue_to_ranks(state: State, attempt: Attempt, kind: type[Stop | Pause | Unpause]) -> None:
    for number, rank in enumerate(attempt.ranks):
        if not rank.ordered or rank.ended:
            continue
        if issubclass(kind, Stop):
            issue(
                state,
                rank.node,
                Stop(attempt.job, attempt.number, number, _stop_reason(attempt) or "cancelled"),
            )
        else:
            issue(state, rank.node, kind(attempt.job, attempt.number, number))


def sync(state: State, node: Node, nonce: str | None) -> Sync:
    """All that the node should be doing."""
    ranks = []
    for job, numbers in node.ranks.items():
        attempt = state.attempts[job]
        ranks += [
            Wanted(
                _start(state, attempt, number),
                _stop_reason(attempt),
                paused=attempt.paused_at is not None,
                started=attempt.ranks[number].started,
            )
            for number in numbers
            if attempt.ranks[number].ordered
        ]
    return Sync(nonce, ranks, [RunErrand(id, errand) for id, errand in node.errands.items()])


def _stop_reason(attempt: Attempt) -> Reason | None:
    """A rank that is stopped because another failed did not fail itself."""
    if attempt.stopping is None:
        return None
    reason = attempt.stopping.reason
    return reason if reason in ("preempted", "timeout") else "cancelled"


def _start(state: State, attempt: Attempt, number: int) -> Start:
    experiment = state.experiments[attempt.experiment]
    spec = experiment.groups[attempt.group].spec
    first = attempt.ranks[0]
    shape = attempt.shape
    meets = (shape.max_ranks or shape.ranks) > 1 or len(first.gpus) > 1
    return Start(
        attempt.job,
        attempt.number,
        number,
        index=attempt.index,
        user=experiment.user,
        project=experiment.spec.project,
        launch=spec.launch,
        shape=shape,
        workspace=experiment.spec.workspace,
        params=grid.params(spec.grid, attempt.index),
        gpus=attempt.ranks[number].gpus,
        world_size=len(attempt.ranks),
        master_address=state.nodes[first.node].inventory.address
        if meets and first.node in state.nodes
        else None,
        master_port=first.ports.get(MASTER_PORT),
        previous_node=attempt.previous_node,
    )
