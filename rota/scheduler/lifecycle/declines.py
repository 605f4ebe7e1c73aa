"""What follows when a node declines to start a job, for lack of its working folder or its inputs.

The job's whole group is deferred, avoids that node, or fails. The jobs of a group share their working folder and
their inputs, so what stops one would stop the others.
"""

from collections.abc import Iterator

from rota.projections.live.experiment import WAITING, Group
from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.fit import capacity_of, fits_among
from rota.scheduler.lifecycle import dependencies
from rota.schemas.base.units import listed
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact
from rota.schemas.messages.reports import RankEnded

TRY_AGAIN_SECONDS = 10.0
"""How long a group is deferred after a node declined one of its jobs for a temporary reason."""


def handle_decline(state: State, group: Group, node: Node, report: RankEnded, now: float) -> Iterator[Fact]:
    about, declined = (now, group.experiment, group.name), report.declined
    if declined is not None and declined.cause == "no_folder":
        if node.name not in group.excluded and not group.without_folder:
            yield facts.GroupExcluded(*about, node.name, report.message)
            yield from _waive_folder(state, group, now)
    elif declined is not None and declined.nodes and all(_is_away(state, name) for name in declined.nodes):
        if group.deferral is None or not group.deferral.nodes:
            yield facts.GroupDeferred(*about, report.message, nodes=sorted(set(declined.nodes)))
    elif group.deferral is None:
        yield facts.GroupDeferred(*about, report.message, until=now + TRY_AGAIN_SECONDS)


def missing_folder(state: State, group: Group) -> str | None:
    """The message to fail a group with, if too few suitable nodes have its working folder; otherwise None."""
    if not group.excluded:
        return None
    if fits_among(
        ((name, capacity_of(node, repaired=True)) for name, node in state.nodes.items()), group.shape
    ):
        return None
    message = next(reversed(group.excluded.values())).rstrip(".")
    if len(group.excluded) > 1:
        message += f". The folder is missing on {listed(sorted(group.excluded))}"
    return f"{message}." if "--code" in message else f"{message}. Ship the folder with `--code .`."


def fail_waiting(state: State, group: Group, now: float) -> Iterator[Fact]:
    """Fail a group's waiting jobs if no node is left for them. The caller must then call `resolve_dependencies`."""
    if (waiting := group.select(WAITING)) and (message := missing_folder(state, group)):
        yield facts.JobEnded(now, group.experiment, group.name, waiting, "failed", message)


def after_node_removed(state: State, now: float) -> Iterator[Fact]:
    """Check declined groups again: the removed node may have been the last that could have run one."""
    for experiment in state.experiments.values():
        for group in experiment.groups.values():
            if group.excluded and group.unfinished:
                yield from _waive_folder(state, group, now)
                yield from fail_waiting(state, group, now)
                yield from dependencies.resolve_dependencies(experiment, [group], now)


def _waive_folder(state: State, group: Group, now: float) -> Iterator[Fact]:
    """Once no node has the submitter's folder, let a group run without it, if it is optional or there is an image."""
    spec, workspace = group.spec, state.experiments[group.experiment].spec.workspace
    is_optional = workspace.folder_optional or spec.shape.runtime == "image"
    if is_optional and spec.launch.workdir is None and missing_folder(state, group):
        yield facts.GroupResumed(now, group.experiment, group.name, without_folder=True)


def _is_away(state: State, name: str) -> bool:
    node = state.nodes.get(name)
    return node is not None and node.contact != "heard" and not node.is_evacuated
