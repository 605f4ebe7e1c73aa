"""What a runtime must do.

In every runtime a task is one child of the keeper: the task itself, or a relay that stands for it. So
starting once, waiting, output and surviving the agent are the keeper's, and the same for all.
"""

from typing import Literal, NamedTuple, Protocol

from rota.agents.keeper.wire import Exited, Signal, Spawn
from rota.agents.runtimes.context import RankContext
from rota.agents.samplers.sampler import Watch

Action = Literal["stop", "warn", "kill", "pause", "unpause"]


class Verdict(NamedTuple):
    """What an exit code does not say."""

    start_error: str = ""
    out_of_memory: bool = False
    lost: str = ""
    cause: str = ""
    """Why a task that did start has failed, where its own output would mislead."""


class Runtime(Protocol):
    def is_slow(self, context: RankContext) -> bool:
        """Whether `prepare` and `release` are needed. They block, so they are called on a thread."""

    def prepare(self, context: RankContext) -> None:
        """Make room for the rank, or raise StartError. A restarted agent may call it again."""

    def recover(self, context: RankContext) -> None:
        """Take over a rank that an earlier agent prepared."""

    def spawn(self, context: RankContext, base: Spawn) -> Spawn:
        """Complete the request for the rank's next task, whose `argv` is empty. May raise StartError."""

    def signals(self, context: RankContext, action: Action) -> list[Signal]:
        """What the keeper must send. A signal for chosen processes is sent here, and not returned."""

    def aim(self, context: RankContext, watch: Watch, pids: dict[int, list[int]]) -> None:
        """Tell the sampler what to read, given the pids that carry each mark and inner mark."""

    def enforces_memory(self, context: RankContext) -> bool:
        """If not, the agent does, by its readings."""

    def judge(self, context: RankContext, exited: Exited) -> Verdict: ...

    def release(self, context: RankContext) -> None:
        """Undo `prepare`, and leave nothing of the rank running. It may be called twice.

        Raises StartError if the job's outputs could not be kept.
        """
