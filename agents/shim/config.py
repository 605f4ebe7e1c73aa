"""What an agent tells a shim. A shim outlives upgrades of the agent, so a new field needs a default."""

from typing import Any, NamedTuple


class TaskConfig(NamedTuple):
    """What a shim needs when its command is the job's task."""

    stop_signal: str
    warn_signal: str
    log: str
    """The rank's log. Its end, from the job's preparation, is shown before the command's output."""
    note: str
    """The file in which to write the fields of a `Verdict`, when the exit code alone does not explain the end."""


class ShimConfig(NamedTuple):
    """A shim's settings, as JSON on its standard input."""

    socket: str
    tty: bool
    spawn: dict[str, Any]
    """The fields of the `Spawn` that the rank's runtime made for the command."""
    in_container: bool
    """Whether that `Spawn` is a relay's. The shim then does the relay's work, from the `RelayConfig` in it."""
    task: dict[str, Any] | None = None
    """The fields of a `TaskConfig`, or None for `rota exec`."""


class Hello(NamedTuple):
    """The first frame of each connection to a shim."""

    client: str
    resume: bool
    offset: int
    size: tuple[int, int] | None
    env: dict[str, str]
    """More variables for the command. Only those of the client that it starts for are used."""
