"""What admins do: drain nodes, now or for a maintenance window, and set policy."""

from collections.abc import Iterator
from difflib import get_close_matches

from msgspec.structs import asdict

from rota.projections.live.experiment import Ending
from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.commands import scale_down, windows
from rota.scheduler.commands.outcomes import Decision
from rota.scheduler.commands.registry import for_admins
from rota.scheduler.lifecycle import attempts, health, maintenance
from rota.schemas.base.ids import is_name
from rota.schemas.base.units import listed, plural, quote
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact, Outcome
from rota.schemas.messages import commands
from rota.schemas.messages.commands import Command
from rota.schemas.spec.policy import CLUSTER, Policy

_PER_USER_KEYS = ("max_uploads", "max_queued_jobs", "max_command_rate")


@for_admins
def drain(state: State, command: Command, action: commands.Drain, now: float) -> Decision:
    name, actor = action.node, command.actor.user
    if (node := state.nodes.get(name)) is None:
        return no_such_node(state, name)
    if not action.evacuate:
        yield from _drain(state, node, actor, action.reason, False, now)
        left = f"draining, with {plural(len(node.ranks), 'job')} left to finish"
        return _changed(name, f"{name} is {left if node.ranks else 'drained, and safe to stop'}.")
    if not node.inventory.streams_files:
        fix = "upgrade and restart it, which leaves its jobs running"
        return Outcome("conflict", f"The agent of {name} is too old to evacuate its files: {fix}.")
    yield from _evacuate(state, node, actor, action.reason, now)
    left = f", with {plural(len(node.ranks), 'job')} left to end first" if node.ranks else ""
    return _changed(name, f"Evacuating {name}{left}.")


@for_admins
def undrain(state: State, command: Command, action: commands.Undrain, now: float) -> Decision:
    if isinstance(nodes := _select(state, action.node), Outcome):
        return nodes
    return (yield from _undrain_all(nodes, command.actor.user, action.keep_later, now))


@for_admins
def drain_labelled(state: State, command: Command, action: commands.DrainLabelled, now: float) -> Decision:
    if isinstance(nodes := _select(state, action.labels), Outcome):
        return nodes
    for node in nodes:
        yield from _drain(state, node, command.actor.user, action.reason, False, now)
    names, jobs = [node.name for node in nodes], {job for node in nodes for job in node.ranks}
    left = (
        f"draining, with {plural(len(jobs), 'job')} left to finish" if jobs else "drained, and safe to stop"
    )
    message = f"{listed(names)} {'is' if len(names) == 1 else 'are'} {left}."
    return Outcome("done", message, changed=len(names), nodes=names)


@for_admins
def undrain_labelled(
    state: State, command: Command, action: commands.UndrainLabelled, now: float
) -> Decision:
    if isinstance(nodes := _select(state, action.labels), Outcome):
        return nodes
    return (yield from _undrain_all(nodes, command.actor.user, action.keep_later, now))


@for_admins
def schedule_maintenance(
    state: State, command: Command, action: commands.ScheduleMaintenance, now: float
) -> Decision:
    if isinstance(nodes := _select(state, action.nodes), Outcome):
        return nodes
    if refusal := windows.refusal(nodes, action, now):
        return refusal
    starts_at, ends_at = windows.times(action, now)
    message = windows.describe(state, nodes, action, now)
    for node in nodes:
        yield facts.MaintenanceScheduled(
            now, node.name, starts_at, ends_at, action.evict, action.reason, command.actor.user
        )
        if starts_at <= now:
            yield facts.MaintenanceStarted(now, node.name, starts_at)
        yield from maintenance.follow_windows(state, node, now)
    return Outcome("done", message, changed=len(nodes), nodes=[node.name for node in nodes])


@for_admins
def keep(state: State, command: Command, action: commands.Keep, now: float) -> Decision:
    """`rota drain --keep N`: drain or undrain nodes until N of them accept jobs."""
    actor = command.actor.user
    to_drain, to_undrain = scale_down.surplus(state, action.nodes, now)
    for name in to_undrain:
        yield from _undrain(state.nodes[name], actor, now)
    for name in to_drain:
        yield from _drain(state, state.nodes[name], actor, f"beyond the {action.nodes} to keep", True, now)
    surplus = [node.name for node in state.nodes.values() if node.drain is not None and node.drain.surplus]
    ready = sum(node.state == "ready" for node in state.nodes.values())
    message = f"Keeping {plural(ready, 'node')}, and releasing {len(surplus):,}."
    return Outcome("done", message, changed=len(to_drain) + len(to_undrain), nodes=surplus)


@for_admins
def set_policy(state: State, command: Command, action: commands.SetPolicy, now: float) -> Decision:
    kind, _, name = action.scope.partition(":")
    if action.scope != CLUSTER and not (kind in ("user", "project") and is_name(name)):
        return Outcome("invalid", "A policy is for the cluster, one user or one project.")
    if kind != "project" and action.changes.members:
        return Outcome("invalid", "Only a project has `members`: give --project.")
    if action.scope != CLUSTER and action.changes.resources:
        return Outcome("invalid", "Only the cluster has `resources`: leave out --user and --project.")
    for key in _PER_USER_KEYS if kind == "project" else ():
        if getattr(action.changes, key) is not None:
            return Outcome(
                "invalid", f"{key} bounds each user, across projects: set it for a user or the cluster."
            )
    keys = asdict(state.policies.get(action.scope, Policy()))
    keys |= {key: value for key, value in asdict(action.changes).items() if value is not None}
    policy = Policy(**{key: value for key, value in keys.items() if key not in action.unset})
    yield facts.PolicySet(now, command.actor.user, action.scope, policy)
    return Outcome("done", f"Set the policy of {f'{kind} {name}' if name else 'the cluster'}.", changed=1)


def no_such_node(state: State, name: str) -> Outcome:
    near = get_close_matches(name, state.nodes, n=1)
    fix = f"did you mean {near[0]}?" if near else "`rota nodes` lists them."
    return Outcome("not_found", f"There is no node {name}: {fix}")


def _select(state: State, selector: str | dict[str, str]) -> list[Node] | Outcome:
    """The node of that name, or the nodes that have all those labels; or a refusal if there is none."""
    if isinstance(selector, str):
        return [state.nodes[selector]] if selector in state.nodes else no_such_node(state, selector)
    if not selector:
        return Outcome("invalid", "Give at least one label, such as rack=a.")
    nodes = [
        node for _, node in sorted(state.nodes.items()) if selector.items() <= node.inventory.labels.items()
    ]
    wanted = listed(quote(f"{key}={value}") for key, value in selector.items())
    return nodes or Outcome("not_found", f"No node has {wanted}: `rota nodes` lists their labels.")


def _undrain_all(nodes: list[Node], actor: str, keep_later: bool, now: float) -> Decision:
    undrained, cancelled, changed = [], 0, []
    failing = [node for node in nodes if node.inventory.failed_check]
    if len(failing) == len(nodes):
        return Outcome("conflict", health.undrain_refusal(failing))
    for node in (node for node in nodes if not node.inventory.failed_check):
        ending = [window for window in node.windows if window.starts_at <= now or not keep_later]
        if ending or node.drain is not None:
            changed.append(node.name)
        for window in ending:
            cancelled += window.starts_at > now
            yield facts.MaintenanceCancelled(now, node.name, window.starts_at, actor)
        if node.drain is not None:
            undrained.append(node.name)
            yield from _undrain(node, actor, now)
    sentences = [f"{listed(undrained)} take{'s' * (len(undrained) == 1)} work again."] if undrained else []
    if failing:
        sentences.append(health.undrain_refusal(failing))
    if cancelled:
        sentences.append(f"Cancelled {plural(cancelled, 'maintenance window')} that had not started.")
    unchanged = f"{listed(node.name for node in nodes)} {'is' if len(nodes) == 1 else 'are'} not drained."
    return Outcome("done", " ".join(sentences) or unchanged, changed=len(changed), nodes=changed)


def _changed(node: str, message: str) -> Outcome:
    return Outcome("done", message, changed=1, nodes=[node])


def _drain(state: State, node: Node, actor: str, reason: str, surplus: bool, now: float) -> Iterator[Fact]:
    yield facts.NodeDraining(now, node.name, actor, reason, surplus)
    yield from attempts.finish_drain(state, node, now)


def _evacuate(state: State, node: Node, actor: str, reason: str, now: float) -> Iterator[Fact]:
    reason = reason or (node.drain.reason if node.drain else "")
    yield facts.NodeDraining(now, node.name, actor, reason, evacuate=True)
    yield from attempts.finish_drain(state, node, now)
    for attempt in [state.attempts[job] for job in node.ranks]:
        if state.group_of(attempt).spec.preemptible:
            ending = Ending("preempted", None, f"preempted because {actor} is evacuating {node.name}")
            yield from attempts.stop(state, attempt, ending, now, actor)


def _undrain(node: Node, actor: str, now: float) -> Iterator[Fact]:
    if node.evacuation is not None and (operation := node.evacuation.errand) and operation in node.errands:
        yield facts.FileOperationDone(now, node.name, operation, error=f"{actor} called the evacuation off")
    yield facts.NodeUndrained(now, node.name, actor)
