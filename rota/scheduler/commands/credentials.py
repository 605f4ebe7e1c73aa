"""Commands that let nodes into the cluster, and shut them out."""

from rota.projections.live.state import State
from rota.scheduler.commands.admin import no_such_node
from rota.scheduler.commands.outcomes import Decision
from rota.scheduler.commands.registry import for_admins
from rota.scheduler.lifecycle import attempts, declines
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Outcome
from rota.schemas.messages import commands
from rota.schemas.messages.commands import Command


@for_admins
def remove_node(state: State, command: Command, action: commands.RemoveNode, now: float) -> Decision:
    name, actor = action.node, command.actor.user
    if (node := state.nodes.get(name)) is None:
        return no_such_node(state, name)
    if node.state in ("ready", "draining"):
        return Outcome("conflict", f"{name} is {node.state}: `rota drain {name}` and stop its agent first.")
    yield from attempts.lose_ranks(state, node, f"{actor} removed the node {name}", now)
    yield facts.NodeRemoved(now, name, actor)
    yield from declines.after_node_removed(state, now)
    return Outcome(
        "done", f"Removed {name}. If its agent is still running, it joins again.", changed=1, nodes=[name]
    )
