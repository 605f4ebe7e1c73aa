"""The interface that every runtime implements.

In every runtime a task is one child process of the keeper: the task itself, or a relay process that stands in
for a task in a container. So the keeper starts tasks, waits for them and copies their output in the same way
for all runtimes, and all tasks survive a restart of the agent.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

from rota.agents.keeper.wire import Exited, Signal, Spawn
from rota.agents.runtimes.context import RankContext
from rota.agents.runtimes.signal_targets import Audience
from rota.agents.samplers.sampler import Watch

Action = Literal["stop", "warn", "kill", "pause", "unpause"]


class Verdict(NamedTuple):
    """What a runtime knows about a task's end beyond its exit code."""

    start_error: str = ""
    out_of_memory: bool = False
    lost: str = ""
    cause: str = ""
    """Why a task that did start has failed, for cases in which its own output would mislead."""


class Runtime(Protocol):
    """One way to run a rank's tasks: as processes, in a new container, or in a running one."""

    def is_slow(self, context: RankContext) -> bool:
        """Whether this rank needs `prepare` and `release`. They block, so they are called on a thread."""

    def prepare(self, context: RankContext, tell: Callable[[str], None]) -> None:
        """Set up the rank's cgroup or container, or raise StartError. A restarted agent may call this again.

        `tell` writes a line of progress to the job's log.
        """

    def self_test(self, context: RankContext) -> None:
        """Raise StartError if the runtime could start no job like this one, whatever its command. It blocks."""

    def recover(self, context: RankContext) -> None:
        """Take over a rank that an earlier agent prepared."""

    def spawn(self, context: RankContext, base: Spawn) -> Spawn:
        """Fill in the keeper's request for the rank's next task or, if `base` has an `argv`, for that command.

        May raise StartError.
        """

    def signals(self, context: RankContext, action: Action) -> list[Signal]:
        """The signals that the keeper must send for an action.

        Those for selected processes are sent here instead.
        """

    def send_signal(self, context: RankContext, name: str, to: Audience) -> None:
        """Send a user's signal to the current task, without blocking."""

    def suspend_execs(self, context: RankContext, stop: bool) -> None:
        """Stop or continue the commands of `rota exec`, without blocking."""

    def kill_interactive(self, context: RankContext) -> None:
        """Kill what is left of commands that ran in shims, where `release` would not. It blocks."""

    def port_host(self, context: RankContext) -> str:
        """The host at which this node reaches the rank's `ports`. It blocks, and may raise StartError."""

    def set_sample_targets(self, context: RankContext, watch: Watch, pids: dict[int, list[int]]) -> None:
        """Tell the sampler which processes or container to read. `pids` is keyed by rank id and inner rank id."""

    def enforces_memory(self, context: RankContext) -> bool:
        """Whether the kernel enforces the rank's memory limit. If not, the agent enforces it from its samples."""

    def explain_exit(self, context: RankContext, exited: Exited) -> Verdict:
        """Explain a task's exit, such as a failure to start or an out-of-memory kill."""

    def release(self, context: RankContext) -> None:
        """Undo `prepare`, and leave nothing of the rank running. It may be called twice.

        Raises StartError if the job's outputs could not be kept.
        """
