"""Commands about files: file operations, publishing a project's synced folders, and pinning and expiring outputs."""

from rota.projections.live.state import State
from rota.projections.live.storage import WHOLE_EXPERIMENT, covers
from rota.scheduler.commands.outcomes import Decision
from rota.scheduler.commands.registry import for_admins, for_anyone, for_members
from rota.scheduler.commands.target import Target, for_owner
from rota.schemas.base.ids import Ref
from rota.schemas.base.units import plural
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Outcome
from rota.schemas.messages import commands
from rota.schemas.messages.commands import Command
from rota.schemas.messages.file_operations import RemoveOutputs

MAX_FILE_OPERATIONS = 10_000
"""The most file operations that may be pending on one node. Those of `rota rm` are exempt."""
MAX_PINS = 1000
"""The most groups and single jobs of one experiment that can be pinned."""


@for_anyone
def send_file_operation(
    state: State, command: Command, action: commands.SendFileOperation, now: float
) -> Decision:
    nodes = [name for name in dict.fromkeys(action.nodes) if name in state.nodes]
    for name in nodes:
        if len(state.nodes[name].errands) >= MAX_FILE_OPERATIONS:
            return Outcome(
                "conflict",
                f"{name} has {MAX_FILE_OPERATIONS:,} file operations waiting: start its agent, or remove it.",
            )
    for name in nodes:
        yield facts.FileOperationSent(now, name, command.id, action.errand, command.actor.user)
    return Outcome("done", f"Asked {plural(len(nodes), 'node')}.", changed=len(nodes), nodes=nodes)


@for_members(to="change the folders of", or_agents=True)
def publish_folders(state: State, command: Command, action: commands.PublishFolders, now: float) -> Decision:
    if state.manifests.get(action.project) != action.base:
        return Outcome("conflict", f"The folders of {action.project} changed meanwhile: sync again.")
    yield facts.FoldersPublished(now, command.actor.user, action.project, action.manifest, action.removed)
    if action.removed is not None:
        return Outcome("done", f"Removed {action.removed} from the folders of {action.project}.", changed=1)
    return Outcome("done", f"Published the folders of {action.project}.", changed=1)


@for_owner
def pin_outputs(
    state: State, command: Command, action: commands.PinOutputs, target: Target, now: float
) -> Decision:
    ref, pins = target.ref, state.storage.pins.get(action.experiment, [])
    if any(covers(pin, ref.job or WHOLE_EXPERIMENT) for pin in pins):
        return target.unchanged(f"The outputs of {ref} are pinned already.")
    if len(pins) >= MAX_PINS and ref.job:
        return Outcome(
            "invalid",
            f"Experiment {ref.experiment} has its limit of {MAX_PINS:,} pins: pin all of it instead.",
        )
    yield facts.OutputsPinned(now, ref.experiment, ref.job, command.actor.user)
    message = f"The outputs of {ref} will not expire; `rota keep --undo {ref}` lifts the pin."
    return Outcome("done", message, ref.experiment, 1)


@for_owner
def unpin_outputs(
    state: State, command: Command, action: commands.UnpinOutputs, target: Target, now: float
) -> Decision:
    ref, pins = target.ref, state.storage.pins.get(action.experiment, [])
    part = ref.job or WHOLE_EXPERIMENT
    if wider := [pin for pin in pins if pin != part and covers(pin, part)]:
        whole = Ref.of(ref.experiment, wider[0] or None)
        return Outcome("conflict", f"All of {whole} is pinned: `rota keep --undo {whole}` lifts that pin.")
    if not (lifted := sum(covers(part, pin) for pin in pins)):
        return target.unchanged(f"The outputs of {ref} are not pinned.")
    yield facts.OutputsUnpinned(now, ref.experiment, ref.job, command.actor.user)
    return Outcome("done", f"The outputs of {ref} are no longer pinned.", ref.experiment, lifted)


@for_admins
def expire_outputs(state: State, command: Command, action: commands.ExpireOutputs, now: float) -> Decision:
    number = action.experiment
    if live := state.experiments.get(number):
        has_changed = live.outcome is None or live.ended_at != action.ended_at
    else:
        has_changed = command.seen < state.recalled.get(number, 0.0) or number > state.last_experiment
    if has_changed or state.storage.pins.get(number, []) != action.pins:
        return Outcome("conflict", f"Experiment {number} has just changed: try again.")
    if obstacle := expiry_obstacle(state, action):
        return Outcome("conflict", obstacle)
    yield facts.OutputsExpired(now, number, action.jobs)
    nodes = [name for name in action.nodes if name in state.nodes]
    for name in nodes:
        yield facts.FileOperationSent(now, name, command.id, action.operation, command.actor.user)
    return Outcome("done", f"Outputs of experiment {number} have expired.", number, len(nodes), nodes)


def expiry_obstacle(state: State, action: commands.ExpireOutputs) -> str | None:
    """Why outputs that are due must stay for now.

    A node that is away is waited for: in a shared folder, its late deletion could take what a retry has written since.
    """
    stay = f"The outputs of {action.experiment} stay"
    for waiting in state.dependants.get(action.experiment, {}).values():
        return f"{stay} until experiment {next(iter(waiting))}, which depends on it, has ended."
    for schedule in state.schedules.values():
        if any(Ref.parse(text).experiment == action.experiment for text in schedule.spec.ended):
            return f"{stay} while {schedule.user}'s schedule {schedule.spec.name} depends on it."
    for node in filter(None, map(state.nodes.get, action.nodes)):
        if node.contact != "heard":
            return f"{stay} until {node.name} is back, or removed."
        if isinstance(action.operation, RemoveOutputs) and not node.inventory.manages_disk:
            return f"{stay} until the agent of {node.name} is upgraded, since only some of them are due."
    return None
