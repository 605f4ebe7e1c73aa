"""What a tunnel needs to know of its rank. It is read on the agent's loop, and used on the tunnels' thread."""

from collections.abc import Callable
from dataclasses import dataclass

from rota.agents.errors import StartError
from rota.agents.keeper.wire import Spawn
from rota.agents.ranks.runner import RankRunner
from rota.agents.runtimes.base import Runtime
from rota.agents.runtimes.context import RankContext
from rota.agents.services import Services
from rota.agents.shim.launch import Shims
from rota.schemas.http.tunnel import Ready
from rota.schemas.messages.orders import OpenTunnel


class Refusal(Exception):
    """Ends a tunnel with an `ERROR` frame."""

    def __init__(self, status: int, sentence: str) -> None:
        super().__init__(sentence)
        self.status = status


def has_ended(job: str) -> Refusal:
    return Refusal(409, f"{job} has ended.")


@dataclass(frozen=True, slots=True)
class Target:
    """The rank that a tunnel leads to."""

    ready: Ready
    context: RankContext
    runtime: Runtime
    shims: Shims
    command: Spawn | None
    """For `exec`, the runtime's request for the command."""
    count_attached: Callable[[int], object]
    """`RankRunner.count_attached`, for another thread."""

    @property
    def has_ended(self) -> bool:
        return self.context.rank_state.phase in ("finishing", "ended")


def find_target(services: Services, rank: RankRunner | None, order: OpenTunnel) -> Target | Refusal:
    if rank is None or rank.rank_state.phase not in ("running", "waiting"):
        return has_ended(order.job)
    node, shims, command = services.state_store.header.node, Shims(services.folder, rank.context), None
    if order.kind == "exec":
        try:
            command = rank.prepare_exec(order.command)
            shims.create_folder()
        except StartError as error:
            return Refusal(424, f"On {node}, {error}.")
    return Target(
        Ready(order.job, order.attempt, order.rank, node, rank.start.launch.tty, order.port),
        rank.context,
        services.runtimes[rank.start.shape.runtime],
        shims,
        command,
        lambda change: services.loop.call_soon_threadsafe(rank.count_attached, change),
    )
