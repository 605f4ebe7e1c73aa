"""The effects of facts about attempts, their ranks and their tasks."""

from typing import Literal

from rota.projections import orders
from rota.projections.apply import lines
from rota.projections.apply.table import effect
from rota.projections.experiment import Attempt, Ending, Experiment, Rank
from rota.projections.node import Node
from rota.projections.state import BrokenInvariant, State
from rota.projections.transitions import move, recount
from rota.schemas import facts
from rota.schemas.archive import Tries
from rota.schemas.experiment import WHOLE, Shape
from rota.schemas.orders import Pause, Stop, Unpause
from rota.schemas.policy import project_scope, user_scope

USUAL_START_SECONDS = 5.0
"""A job holds its room while it starts, so forecasts count that. A longer start, such as a pull, won't recur."""


@effect
def placed(state: State, fact: facts.AttemptPlaced) -> None:
    experiment = state.experiments[fact.experiment]
    group = experiment.groups[fact.group]
    tries = group.tried.setdefault(fact.index, Tries())
    if fact.job in state.attempts:
        raise BrokenInvariant(f"{fact.job} is double-booked: it was placed while an attempt was under way")
    if fact.attempt != tries.attempts + 1:
        raise BrokenInvariant(f"{fact.job} went from attempt {tries.attempts} to attempt {fact.attempt}")
    move(state, experiment, group, [(fact.index, fact.index + 1)], "placed")
    recount(experiment, "stopping", "starting")

    shape = group.spec.shape
    ranks = [Rank(seat.node, seat.gpus, ordered=False) for seat in fact.ranks]
    attempt = Attempt(
        fact.job, fact.experiment, fact.group, fact.index, fact.attempt, shape, ranks, fact.at, tries.node
    )
    state.attempts[fact.job] = attempt
    tries.attempts, tries.node = fact.attempt, ranks[0].node
    if experiment.started_at is None:
        experiment.started_at = fact.at
    for number, rank in enumerate(ranks):
        node = state.nodes[rank.node]
        node.ranks.setdefault(fact.job, []).append(number)
        experiment.nodes[rank.node] = None
        _hold(state, experiment, node, shape, rank, 1)
        if fact.behind is not None:
            lines.move_up(node, attempt, fact.behind)
            return
        if short := _overcommitted(node, shape, rank):
            raise BrokenInvariant(f"{short} of {node.name} is double-booked by {fact.job}")
    orders.issue_start(state, attempt, 0)


@effect
def ports_chosen(state: State, fact: facts.PortsChosen) -> None:
    attempt = _attempt(state, fact)
    attempt.ranks[fact.rank].ports = fact.ports
    for number, rank in enumerate(attempt.ranks):
        if not rank.ordered and not rank.ended:
            orders.issue_start(state, attempt, number)


@effect
def task_started(state: State, fact: facts.TaskStarted) -> None:
    _attempt(state, fact).ranks[fact.rank].started = True


@effect
def task_ended(state: State, fact: facts.TaskEnded) -> None:
    """Only history cares: the end of the rank is what counts."""


@effect
def started(state: State, fact: facts.AttemptStarted) -> None:
    attempt = _attempt(state, fact)
    if attempt.started_at is not None:
        raise BrokenInvariant(f"attempt {fact.attempt} of {fact.job} started twice")
    before = attempt.state
    attempt.started_at, attempt.paused_seconds = fact.at, 0.0
    if attempt.paused_at is not None:
        attempt.paused_at = fact.at
    recount(state.experiments[fact.experiment], before, attempt.state)


@effect
def paused(state: State, fact: facts.AttemptPaused) -> None:
    attempt = _attempt(state, fact)
    before = attempt.state
    attempt.paused_at = fact.at
    recount(state.experiments[fact.experiment], before, attempt.state)
    orders.issue_to_ranks(state, attempt, Pause)


@effect
def unpaused(state: State, fact: facts.AttemptUnpaused) -> None:
    attempt = _attempt(state, fact)
    if attempt.paused_at is None:
        raise BrokenInvariant(f"{fact.job} was unpaused without being paused")
    before = attempt.state
    attempt.paused_seconds += fact.at - attempt.paused_at
    attempt.paused_at = None
    recount(state.experiments[fact.experiment], before, attempt.state)
    if attempt.stopping is None:
        orders.issue_to_ranks(state, attempt, Unpause)


@effect
def stopping(state: State, fact: facts.AttemptStopping) -> None:
    attempt = _attempt(state, fact)
    recount(state.experiments[fact.experiment], attempt.state, "stopping")
    attempt.stopping = Ending(fact.reason, fact.exit_code, fact.message)
    orders.issue_to_ranks(state, attempt, Stop)


@effect
def rank_ended(state: State, fact: facts.RankEnded) -> None:
    attempt = _attempt(state, fact)
    rank = attempt.ranks[fact.rank]
    node = state.nodes[rank.node]
    node.ranks[fact.job].remove(fact.rank)
    if not node.ranks[fact.job]:
        del node.ranks[fact.job]
    rank.ended = True
    attempt.elapsed = max(attempt.elapsed, fact.elapsed)
    attempt.lost |= rank.ordered and fact.reason == "node_lost"
    _hold(state, state.experiments[fact.experiment], node, attempt.shape, rank, -1)
    if rank.ordered and fact.log_bytes is None:
        # The node has not said that it ended. If it comes back, its order number lags until it has heard.
        orders.issue(state, rank.node, Stop(fact.job, fact.attempt, fact.rank, "node_lost"))


@effect
def ended(state: State, fact: facts.AttemptEnded) -> None:
    attempt = _attempt(state, fact)
    if not all(rank.ended for rank in attempt.ranks):
        raise BrokenInvariant(f"attempt {fact.attempt} of {fact.job} ended before its ranks")
    del state.attempts[fact.job]
    experiment = state.experiments[fact.experiment]
    recount(experiment, attempt.state, "stopping")
    group = experiment.groups[attempt.group]
    tries = group.tried[attempt.index]
    tries.failures += fact.charged
    tries.losses += fact.reason == "node_lost"
    if fact.reason == "exit" and fact.exit_code == 0:
        group.runs += 1
        starting = 0.0 if attempt.started_at is None else attempt.started_at - attempt.placed_at
        seconds = fact.elapsed + min(starting, USUAL_START_SECONDS)
        group.run_seconds += seconds
        group.run_squares += seconds**2


def _attempt(state: State, fact: facts.AttemptFact) -> Attempt:
    attempt = state.attempts.get(fact.job)
    if attempt is None or attempt.number != fact.attempt:
        raise BrokenInvariant(f"attempt {fact.attempt} of {fact.job} is not under way")
    return attempt


def _hold(
    state: State, experiment: Experiment, node: Node, shape: Shape, rank: Rank, sign: Literal[1, -1]
) -> None:
    node.hold(shape, rank.gpus, sign)
    state.changed_nodes[node.name] = None
    cpu_millis, gpu_millis = sign * shape.cpu_millis, sign * shape.gpu_millis * len(rank.gpus)
    for scope in (user_scope(experiment.user), project_scope(experiment.spec.project)):
        state.accounts[scope].hold(state.now, cpu_millis, gpu_millis)
        state.changed_accounts[scope] = None


def _overcommitted(node: Node, shape: Shape, rank: Rank) -> str | None:
    """What this rank took too much of. A node that has shrunk may be over in what the rank does not ask for."""
    inventory = node.inventory
    if shape.cpu_millis and node.cpu_millis > inventory.cpu_millis:
        return "the CPU"
    if shape.memory_bytes and node.memory_bytes > inventory.memory_bytes:
        return "the memory"
    for index in rank.gpus:
        if node.gpu_millis[index] > WHOLE or all(gpu.index != index for gpu in inventory.gpus):
            return f"GPU {index}"
    if shape.container and node.containers[shape.container] > inventory.containers.count(shape.container):
        return f"container {shape.container}"
    return None
