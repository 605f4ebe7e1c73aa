"""Maintenance windows: a node is drained when one starts, and undrained when the last has ended.

Before a window, the planner gives the node only jobs whose time limit ends in time: see `Node.is_outlasted`.
"""

import math
from collections.abc import Iterator

from rota.projections.live.experiment import Attempt, Ending
from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.lifecycle import attempts
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact

ACTOR = "rota"
DEFAULT_REASON = "maintenance"


def follow_windows(state: State, node: Node, now: float) -> Iterator[Fact]:
    """Bring a node's drain and its jobs into line with its windows. A drain for any other cause is left as it is."""
    # A window that passed entirely while no scheduler ran has started and not yet ended, and must evict nothing.
    current = [window for window in node.windows if window.starts_at <= now < window.end]
    if current and current[0].started and node.drain is None:
        reason = current[0].reason or DEFAULT_REASON
        yield facts.NodeDraining(now, node.name, current[0].actor, reason, maintenance=True)
        yield from attempts.finish_drain(state, node, now)
    elif not current and node.is_out_only_for_maintenance:
        yield facts.NodeUndrained(now, node.name, ACTOR)
    window = next((window for window in node.windows if window.evict and now < window.end), None)
    if window is None:
        return
    for attempt in [state.attempts[job] for job in node.ranks]:
        if _is_due_warning(state, attempt, window.starts_at, now):
            about = (now, attempt.experiment, attempt.job, attempt.number)
            yield facts.EvictionWarned(*about, node.name, window.starts_at)
        if window.started and attempt.stopping is None:
            yield from attempts.stop(state, attempt, _eviction(state, attempt, node), now, window.actor)


def follow_all_windows(state: State, now: float) -> Iterator[Fact]:
    """Called on each tick, since a warning's time depends on the job, and a prefetched job may start in a window."""
    for node in [node for node in state.nodes.values() if node.windows]:
        yield from follow_windows(state, node, now)


def limit_ends_at(state: State, attempt: Attempt, now: float) -> float:
    """When the attempt reaches its time limit, if it runs from now without a pause. Infinity if it has none."""
    limit = state.group_of(attempt).time_limit(attempt.index)
    return math.inf if limit is None else now + limit - attempt.run_seconds(now)


def _is_due_warning(state: State, attempt: Attempt, stops_at: float, now: float) -> bool:
    launch = state.group_of(attempt).spec.launch
    if not launch.warn_signal or now < stops_at - (launch.warn_before or 0):
        return False
    # A gang is warned once, though each of its nodes has a window.
    warned_of = attempt.warned_of_eviction_at
    is_warned = warned_of is not None and any(
        state.nodes[rank.node].evicts_at == warned_of <= stops_at for rank in attempt.ranks if not rank.ended
    )
    # A job whose time limit comes first gets that limit's warning, from its node.
    return attempt.state == "running" and not is_warned and limit_ends_at(state, attempt, now) > stops_at


def _eviction(state: State, attempt: Attempt, node: Node) -> Ending:
    if state.group_of(attempt).spec.launch.is_interactive:
        message = f"cancelled for the maintenance of {node.name}, since its input cannot be replayed"
        return Ending("cancelled", None, message)
    return Ending("preempted", None, f"requeued for the maintenance of {node.name}")
