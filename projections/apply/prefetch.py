"""The effects of facts about prefetched jobs, which wait on a node to take over a running job's allocation."""

from rota.projections.apply.table import effect
from rota.projections.live import orders
from rota.projections.live.experiment import Attempt, Phase
from rota.projections.live.node import Node, PrefetchedJob, PrefetchQueue
from rota.projections.live.state import BrokenInvariant, State
from rota.projections.live.transitions import move
from rota.schemas.journal import facts
from rota.schemas.messages.orders import Pause, Stop, Unpause, prefetch_queue_name

_PHASES: dict[str, Phase] = {"cancel": "lined_cancelled", "pause": "lined_paused", "unpause": "lined"}


@effect
def job_prefetched(state: State, fact: facts.JobPrefetched) -> None:
    experiment, node = state.experiments[fact.experiment], state.nodes[fact.node]
    group, holder = experiment.groups[fact.group], state.attempts[fact.behind]
    if fact.behind not in node.ranks or holder.shape != group.spec.shape:
        raise BrokenInvariant(
            f"{fact.behind} has no allocation on {node.name} that {fact.group} could take over"
        )
    move(state, experiment, group, fact.indices, "lined")
    queue = node.lines.setdefault(
        fact.behind, PrefetchQueue(holder.line or prefetch_queue_name(holder.job, holder.number), [])
    )
    for start, stop in fact.indices:
        for index in range(start, stop):
            prefetched = PrefetchedJob(
                group.ref(index), group.next_attempt(index), experiment.id, group.name, index
            )
            queue.prefetched_jobs.append(prefetched)
            orders.issue_prefetched(state, node, queue, prefetched)


@effect
def signalled(state: State, fact: facts.JobSignalled) -> None:
    experiment, node = state.experiments[fact.experiment], state.nodes[fact.node]
    move(state, experiment, experiment.groups[fact.group], fact.indices, _PHASES[fact.action])
    for _, prefetched in node.find_prefetched(fact.experiment, fact.group, fact.indices):
        prefetched.actor, about = fact.actor, (prefetched.job, prefetched.attempt, 0)
        if fact.action == "cancel":
            orders.issue(state, node.name, Stop(*about, "cancelled"))
        else:
            orders.issue(state, node.name, Pause(*about) if fact.action == "pause" else Unpause(*about))


@effect
def job_returned(state: State, fact: facts.JobReturned) -> None:
    experiment, node = state.experiments[fact.experiment], state.nodes[fact.node]
    for holder, prefetched in node.find_prefetched(fact.experiment, fact.group, fact.indices):
        node.lines[holder].prefetched_jobs.remove(prefetched)
        if not node.lines[holder].prefetched_jobs:
            del node.lines[holder]
    move(state, experiment, experiment.groups[fact.group], fact.indices, "queued")


def promote(node: Node, attempt: Attempt, behind: str) -> None:
    """Pass the allocation of a job that has ended, named by `behind`, to the first job of its prefetch queue.

    No start order is issued: the node got one when the job was prefetched.
    """
    queue = node.lines.pop(behind)
    if behind in node.ranks or queue.prefetched_jobs.pop(0).job != attempt.job:
        raise BrokenInvariant(f"the allocation of {behind} on {node.name} is double-booked by {attempt.job}")
    attempt.line, attempt.ranks[0].ordered = queue.name, True
    if queue.prefetched_jobs:
        node.lines[attempt.job] = queue
