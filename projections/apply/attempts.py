"""The effects of facts about attempts, their ranks and their tasks."""

from operator import attrgetter
from typing import Literal

from rota.projections.apply import prefetch, searches
from rota.projections.apply.table import effect
from rota.projections.live import dependants, orders
from rota.projections.live.account import scopes
from rota.projections.live.experiment import Attempt, Ending, Experiment, GivenUp, Group, IdleWarning, Rank
from rota.projections.live.node import FailedStart, Node
from rota.projections.live.state import BrokenInvariant, State
from rota.projections.live.transitions import place, recount
from rota.schemas.base.ids import Ref
from rota.schemas.journal import facts
from rota.schemas.messages.orders import OpenTunnel, Pause, SendSignal, Stop, Unpause
from rota.schemas.spec.archive import BRIEF_SECONDS, Tries
from rota.schemas.spec.experiment import WHOLE, Shape
from rota.schemas.spec.inventory import Inventory

USUAL_START_SECONDS = 5.0
"""The most start-up time that counts towards a job's measured run time, which forecasts use.

A job occupies its resources while it starts. A longer start, such as an image pull, is unlikely to recur.
"""

MAX_SIGNALS_KEPT = 16
MAX_FAILED_STARTS = 20

_INDEX = attrgetter("index")


@effect
def placed(state: State, fact: facts.AttemptPlaced) -> None:
    job, index = fact.job, fact.index
    experiment = state.experiments[fact.experiment]
    group = experiment.groups[fact.group]
    tries = group.tried.get(index) or _begin_tries(group, index)
    if group.given_up:
        group.given_up.pop(index, None)
    if group.trials:
        group.trials.scores.pop(index, None)
        group.trials.pruned.pop(index, None)
    if job in state.attempts:
        raise BrokenInvariant(f"{job} is double-booked: it was placed while an attempt was under way")
    if fact.attempt != tries.attempts + 1:
        raise BrokenInvariant(f"{job} went from attempt {tries.attempts} to attempt {fact.attempt}")
    place(state, experiment, group, index, "queued" if fact.behind is None else group.phase(index))
    if state.dependants:
        dependants.record_placed_job(state, group, index)

    shape = group.spec.shape
    attempt = Attempt(job, fact.experiment, fact.group, index, fact.attempt, shape, [], fact.at, tries.node)
    state.attempts[job] = attempt
    if tries.output_bytes and tries.node != fact.ranks[0].node:
        tries.output_bytes = 0
    tries.attempts, tries.node = fact.attempt, fact.ranks[0].node
    if experiment.started_at is None:
        experiment.started_at = fact.at
    for seat in fact.ranks:
        node = state.nodes[seat.node]
        node.has_unreported = False
        node.ranks.setdefault(job, []).append(len(attempt.ranks))
        attempt.ranks.append(Rank(seat.node, seat.gpus, False))
        if not experiment.nodes:
            experiment.only_incarnation = node.incarnation
        elif node.incarnation != experiment.only_incarnation or seat.node not in experiment.nodes:
            experiment.only_incarnation = None
        experiment.nodes[seat.node] = None
        _allocate(state, experiment, node, shape, seat.gpus, 1)
        if fact.behind is not None:
            prefetch.promote(node, attempt, fact.behind)
            return
        if short := _overcommitted(state, node, shape, seat.gpus):
            raise BrokenInvariant(f"{short} of {node.name} is double-booked by {job}")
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
    rank = _attempt(state, fact).ranks[fact.rank]
    rank.started = True
    if (node := state.nodes[rank.node]).failed_starts:
        node.failed_starts = []
    if fact.token:
        rank.token = fact.token


@effect
def task_ended(state: State, fact: facts.TaskEnded) -> None:
    """No effect on the live state, which tracks only the end of the whole rank. History records it."""


@effect
def started(state: State, fact: facts.AttemptStarted) -> None:
    attempt = _attempt(state, fact)
    if attempt.started_at is not None:
        raise BrokenInvariant(f"attempt {fact.attempt} of {fact.job} started twice")
    attempt.started_at, attempt.paused_seconds = fact.at, 0.0
    if attempt.paused_at is not None:
        attempt.paused_at = fact.at
    elif attempt.stopping is None:
        recount(state.experiments[fact.experiment], "starting", "running")


@effect
def paused(state: State, fact: facts.AttemptPaused) -> None:
    attempt = _attempt(state, fact)
    before = attempt.state
    attempt.paused_at, attempt.idle_warning = fact.at, None
    recount(state.experiments[fact.experiment], before, attempt.state)
    orders.issue_to_ranks(state, attempt, Pause)


@effect
def unpaused(state: State, fact: facts.AttemptUnpaused) -> None:
    attempt = _attempt(state, fact)
    if attempt.paused_at is None:
        raise BrokenInvariant(f"{fact.job} was unpaused without being paused")
    before = attempt.state
    attempt.paused_seconds += fact.at - attempt.paused_at
    if fact.actor != state.experiments[fact.experiment].user:
        attempt.excused_seconds += fact.at - attempt.paused_at
    attempt.paused_at, attempt.unpaused_at = None, fact.at
    recount(state.experiments[fact.experiment], before, attempt.state)
    if attempt.stopping is None:
        orders.issue_to_ranks(state, attempt, Unpause)


@effect
def stopping(state: State, fact: facts.AttemptStopping) -> None:
    attempt = _attempt(state, fact)
    recount(state.experiments[fact.experiment], attempt.state, "stopping")
    attempt.stopping = Ending(fact.reason, fact.exit_code, fact.message)
    attempt.requeued, attempt.forced = fact.requeue, fact.force
    attempt.idle_warning = None
    orders.issue_to_ranks(state, attempt, Stop)


@effect
def signalled(state: State, fact: facts.AttemptSignalled) -> None:
    for number, rank in enumerate(_attempt(state, fact).ranks):
        if fact.rank in (None, number) and not rank.ended:
            order = SendSignal(
                fact.job, fact.attempt, number, state.position, fact.signal, fact.all_processes
            )
            _issue_signal(state, rank, order)


@effect
def eviction_warned(state: State, fact: facts.EvictionWarned) -> None:
    attempt = _attempt(state, fact)
    attempt.warned_of_eviction_at = fact.stops_at
    signal = state.group_of(attempt).spec.launch.warn_signal
    for number, rank in enumerate(attempt.ranks):
        if signal and not rank.ended and state.nodes[rank.node].inventory.streams_files:
            order = SendSignal(fact.job, fact.attempt, number, state.position, signal, is_warning=True)
            _issue_signal(state, rank, order)


def _issue_signal(state: State, rank: Rank, order: SendSignal) -> None:
    rank.signals = (*rank.signals, order)[-MAX_SIGNALS_KEPT:]
    orders.issue(state, rank.node, order)


@effect
def idle_warned(state: State, fact: facts.IdleWarned) -> None:
    warning = IdleWarning(fact.at, fact.idle_since, fact.stops_at, fact.timeout, fact.message)
    _attempt(state, fact).idle_warning = warning


@effect
def idle_cleared(state: State, fact: facts.IdleCleared) -> None:
    _attempt(state, fact).idle_warning = None


@effect
def entered(state: State, fact: facts.RankEntered) -> None:
    order = OpenTunnel(fact.job, fact.attempt, fact.rank, fact.tunnel, fact.kind, fact.command, fact.port)
    orders.issue(state, _attempt(state, fact).ranks[fact.rank].node, order)


@effect
def outdated(state: State, fact: facts.AttemptOutdated) -> None:
    _attempt(state, fact).outdated = True


@effect
def rank_ended(state: State, fact: facts.RankEnded) -> None:
    attempt = _attempt(state, fact)
    rank = attempt.ranks[fact.rank]
    node = state.nodes[rank.node]
    ranks_here = node.ranks[fact.job]
    ranks_here.remove(fact.rank)
    if not ranks_here:
        del node.ranks[fact.job]
    rank.ended = True
    if fact.elapsed > attempt.elapsed:
        attempt.elapsed = fact.elapsed
    experiment, lost = state.experiments[fact.experiment], rank.ordered and fact.reason == "node_lost"
    if lost:
        attempt.lost = True
    if (rank.started or lost) if fact.outputs is None else fact.outputs.files:
        experiment.left_outputs = True
        _record_outputs(experiment.groups[attempt.group], attempt.index, fact)
    _allocate(state, experiment, node, attempt.shape, rank.gpus, -1)
    if experiment.has_objective and (group := experiment.groups[attempt.group]).trials:
        searches.record_metrics(group, group.trials, attempt.index, fact)
    if fact.lost_outputs:
        attempt.lost_inputs = True
    elif fact.self_test is not None:
        _record_failed_start(node, experiment, fact)
    attempt.gpu_fault = attempt.gpu_fault or fact.gpu_fault
    if lost and fact.log_bytes is None:
        node.has_unreported = True
        attempt.unreported = (attempt.unreported or {}) | {fact.rank: rank.node}
    elif fact.exit_code != 0 or fact.reason != "exit":
        attempt.failed = True
    if rank.ordered and fact.log_bytes is None:
        # The scheduler ended this rank without a report, so it may still be running. Issue a stop order: if the node
        # returns, its order number lags until it has received this order or a sync.
        orders.issue(state, rank.node, Stop(fact.job, fact.attempt, fact.rank, "node_lost"))


@effect
def rank_amended(state: State, fact: facts.RankAmended) -> None:
    group, index = (
        state.experiments[fact.experiment].groups[(ref := Ref.parse(fact.job)).group or ""],
        ref.cell or 0,
    )
    given_up, tries = group.given_up[index], group.tried[index]
    del given_up.ranks[fact.rank]
    if group.trials:
        searches.record_metrics(group, group.trials, index, fact)
    if fact.final:
        del group.given_up[index]
        tries.losses -= 1
        tries.failures += fact.charged - given_up.charged


@effect
def outputs_stored(state: State, fact: facts.OutputsStored) -> None:
    """No effect on the live state. History records where outputs are."""


@effect
def ended(state: State, fact: facts.AttemptEnded) -> None:
    attempt = _attempt(state, fact)
    for rank in attempt.ranks:
        if not rank.ended:
            raise BrokenInvariant(f"attempt {fact.attempt} of {fact.job} ended before its ranks")
    del state.attempts[fact.job]
    experiment = state.experiments[fact.experiment]
    recount(experiment, attempt.state, "stopping")
    group = experiment.groups[attempt.group]
    tries = group.tried[attempt.index]
    if fact.charged:
        tries.failures += 1
    if fact.elapsed >= BRIEF_SECONDS:
        tries.brief = 0
    elif fact.charged or fact.reason == "timeout":
        tries.brief += 1
    if group.trials and fact.reason != "pruned":
        group.trials.pruned.pop(attempt.index, None)  # it ended by itself first, or was cancelled
    if fact.reason == "node_lost":
        tries.losses += 1
        if attempt.unreported and not (attempt.failed or attempt.outdated):
            group.given_up[attempt.index] = GivenUp(state.position, attempt.unreported, fact.charged)
    elif (fact.reason == "exit" and fact.exit_code == 0) or fact.reason == "pruned":
        group.runs += 1
        starting = 0.0 if attempt.started_at is None else attempt.started_at - attempt.placed_at
        seconds = fact.elapsed + min(starting, USUAL_START_SECONDS)
        group.run_seconds += seconds
        group.run_squares += seconds**2


def _record_failed_start(node: Node, experiment: Experiment, fact: facts.RankEnded) -> None:
    """Most failures to start are mistakes in the job, so only those that point to the node are kept."""
    others_run = experiment.counts.get("running") or experiment.counts.get("succeeded")
    if fact.self_test == "failed" or (
        fact.self_test == "passed" and others_run and experiment.nodes.keys() - {node.name}
    ):
        failure = FailedStart(experiment.id, experiment.user, fact.self_test == "failed")
        earlier = [each for each in node.failed_starts if failure.failed_self_test or each != failure]
        node.failed_starts = [*earlier, failure][-MAX_FAILED_STARTS:]


def _record_outputs(group: Group, index: int, fact: facts.RankEnded) -> None:
    tries, size = group.tried[index], fact.outputs.size if fact.outputs else 0
    tries.left_outputs = True
    if fact.rank == 0 and fact.outputs is not None:
        tries.output_bytes = size
    if size and (fact.reason, fact.exit_code) == ("exit", 0):
        group.output_bytes[fact.node] = group.output_bytes.get(fact.node, 0) + size


def _begin_tries(group: Group, index: int) -> Tries:
    """Start counting a job's attempts. A job that succeeded earlier continues its numbering and keeps its outputs."""
    tries = group.tried[index] = Tries(left_outputs=False)
    for attempts, members in group.past_attempts.items():
        if members.take(index, index + 1):
            tries.attempts, tries.left_outputs = attempts, True
    return tries


def _attempt(state: State, fact: facts.AttemptFact) -> Attempt:
    attempt = state.attempts.get(fact.job)
    if attempt is None or attempt.number != fact.attempt:
        raise BrokenInvariant(f"attempt {fact.attempt} of {fact.job} is not under way")
    return attempt


def _allocate(
    state: State, experiment: Experiment, node: Node, shape: Shape, gpus: list[int], sign: Literal[1, -1]
) -> None:
    node.allocate(shape, gpus, sign)
    state.changed_nodes[node.name] = None
    for name, count in shape.resources:
        state.resources_in_use[name] += sign * count
    cpu_millis, gpu_millis = sign * shape.cpu_millis, sign * shape.gpu_millis * len(gpus)
    for scope in scopes(experiment.user, experiment.spec.project):
        state.accounts[scope].allocate(state.now, cpu_millis, gpu_millis)
        state.changed_accounts[scope] = None


def _overcommitted(state: State, node: Node, shape: Shape, gpus: list[int]) -> str | None:
    """The resource that this rank overcommits, if any.

    Only resources that the rank requests are checked, since a node that has shrunk may be overcommitted in others.
    """
    inventory = node.inventory
    if shape.cpu_millis and node.cpu_millis > inventory.cpu_millis:
        return "the CPU"
    if shape.memory_bytes and node.memory_bytes > inventory.memory_bytes:
        return "the memory"
    for index in gpus:
        if node.gpu_millis[index] > WHOLE or not _has_gpu(inventory, index):
            return f"GPU {index}"
    if shape.container and node.containers[shape.container] > inventory.containers.count(shape.container):
        return f"container {shape.container}"
    for name, _ in shape.resources:
        if name in node.cluster_resources:
            if state.resources_in_use[name] > state.cluster_resources[name]:
                return f"the cluster's {name}"
        elif node.resources[name] > inventory.resources.get(name, 0):
            return name
    return None


def _has_gpu(inventory: Inventory, index: int) -> bool:
    gpus = inventory.gpus
    # Fast path: a GPU's position in the inventory nearly always equals its index.
    return (0 <= index < len(gpus) and gpus[index].index == index) or index in map(_INDEX, gpus)
