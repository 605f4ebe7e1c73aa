"""Commands about files: sending a file operation to nodes, and publishing a project's synced folders."""

from rota.projections.live.state import State
from rota.scheduler.commands.outcomes import Decision
from rota.scheduler.commands.registry import for_anyone, for_members
from rota.schemas.base.units import plural
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Outcome
from rota.schemas.messages import commands
from rota.schemas.messages.commands import Command

MAX_FILE_OPERATIONS = 10_000
"""The most file operations that may be pending on one node. Those of `rota rm` are exempt."""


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
