"""From inputs to facts. These read the state and never change it: the caller applies each fact as it comes."""

from collections.abc import Iterable, Iterator

from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.commands import admin, jobs, submit
from rota.scheduler.commands.outcomes import Decision
from rota.scheduler.lifecycle import after, attempts, prefetch
from rota.schemas.base.units import plural
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact, Outcome
from rota.schemas.messages import commands, reports
from rota.schemas.messages.commands import Command

MAX_FILE_OPERATIONS = 10_000
"""For one node. Past it only the removal of an experiment is taken."""

KEEP_FINISHED_SECONDS = 600.0
KEEP_FINISHED_COUNT = 256
KEEP_FINISHED_AT_LEAST_SECONDS = 10.0
MAX_TIMERS_A_STEP = 2000


def command(state: State, command: Command, now: float) -> Iterator[Fact]:
    """A command's effects and then its outcome; or nothing, for one that has been decided."""
    if command.id in state.commands:
        return
    if command.timeline != state.timeline:
        outcome = Outcome(
            "stale", "The cluster was restored since this was sent: look at its state, and send it again."
        )
    elif command.seen <= state.forgotten_until:
        outcome = Outcome(
            "stale", "This was sent too long ago to tell whether it was done: look, and send it again."
        )
    else:
        outcome = yield from _act(state, command, now)
    yield done(command, outcome, now)


def done(command: Command, outcome: Outcome, now: float) -> facts.CommandDone:
    outcome.fingerprint = command.fingerprint
    action = str(command.action.__struct_config__.tag).partition(".")[0]
    return facts.CommandDone(now, command.id, command.actor.user, action, outcome)


def report(state: State, node: Node, report: reports.Report, now: float) -> Iterable[Fact]:
    if isinstance(report, reports.RankReport):
        return attempts.take_report(state, node, report, now)
    if isinstance(report, reports.PrefetchReturned):
        return prefetch.take_back(state, node, report, now)
    if isinstance(report, reports.OutputsStored):
        return attempts.take_stored(state, node, report, now)
    if isinstance(report, reports.InventoryChanged):
        changed = report.inventory != node.inventory
        return [facts.NodeChanged(now, node.name, report.inventory)] if changed else []
    if report.errand in node.errands:
        return [facts.FileOperationDone(now, node.name, report.errand, report.blob, report.error)]
    return []


def timers(state: State, now: float) -> Iterator[Fact]:
    """What needs no input: `after` is followed, delays end, and finished experiments leave the live state."""
    if state.changed_dependencies:
        yield from after.follow_changes(state, now)
    for _ in range(MAX_TIMERS_A_STEP):
        if state.timers and state.timers[0][0] <= now:
            yield attempts.end_first_delay(state, now)
        elif (stale := _stale_experiment(state, now)) is not None:
            yield facts.ExperimentArchived(now, stale)
        else:
            return


def _stale_experiment(state: State, now: float) -> int | None:
    if not state.finished:
        return None
    experiment, ended_at = next(iter(state.finished.items()))
    crowded = len(state.finished) > KEEP_FINISHED_COUNT
    keep = KEEP_FINISHED_AT_LEAST_SECONDS if crowded else KEEP_FINISHED_SECONDS
    return experiment if now - ended_at >= keep else None


def _act(state: State, command: Command, now: float) -> Decision:
    actor, action = command.actor, command.action
    match action:
        case commands.Submit():
            return (yield from submit.submit(state, actor, action, now))
        case commands.JobsAction():
            return (yield from jobs.control(state, command, action, now))
        case commands.View():
            yield facts.JobViewed(now, action.experiment, action.job, action.project, action.what, actor.user)
            return Outcome("done")
        case commands.SendFileOperation():
            return (yield from _send_file_operation(state, command, action, now))
        case commands.PublishFolders():
            return (yield from _publish_folders(state, command, action, now))
        case _ if actor.role != "admin" or actor.projects:
            return Outcome("forbidden", "Only an admin of the whole cluster may do that: ask one.")
        case commands.Keep():
            return (yield from admin.keep(state, actor.user, action, now))
        case commands.SetPolicy():
            return (yield from admin.set_policy(state, actor.user, action, now))
        case commands.CreateToken():
            return (yield from admin.create_token(state, actor.user, action, now))
        case commands.RevokeToken():
            return (yield from admin.revoke_token(state, actor.user, action, now))
        case _:
            return (yield from admin.change_node(state, actor.user, action, now))


def _send_file_operation(
    state: State, command: Command, action: commands.SendFileOperation, now: float
) -> Decision:
    nodes = [name for name in dict.fromkeys(action.nodes) if name in state.nodes]
    for name in nodes:
        if len(state.nodes[name].errands) >= MAX_FILE_OPERATIONS:
            return Outcome(
                "conflict",
                f"{name} has {MAX_FILE_OPERATIONS:,} errands waiting: start its agent, or remove it.",
            )
    for name in nodes:
        yield facts.FileOperationSent(now, name, command.id, action.errand, command.actor.user)
    return Outcome("done", f"Asked {plural(len(nodes), 'node')}.", changed=len(nodes), nodes=nodes)


def _publish_folders(state: State, command: Command, action: commands.PublishFolders, now: float) -> Decision:
    if command.actor.role == "viewer" or not command.actor.sees(action.project):
        return Outcome(
            "forbidden", f"This token may not change the folders of {action.project}: ask an admin."
        )
    if state.manifests.get(action.project) != action.base:
        return Outcome("conflict", f"The folders of {action.project} changed meanwhile: sync again.")
    yield facts.FoldersPublished(now, command.actor.user, action.project, action.manifest, action.removed)
    if action.removed is not None:
        return Outcome("done", f"Removed {action.removed} from the folders of {action.project}.", changed=1)
    return Outcome("done", f"Published the folders of {action.project}.", changed=1)
