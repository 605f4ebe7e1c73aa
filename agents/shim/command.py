"""The interface between a shim and its command."""

from collections.abc import Iterator
from typing import Protocol

from rota.schemas.http.tunnel_frames import Kind

END_OF_FILE = b"\x04"
"""Ctrl-D. A terminal has no other way to end its input."""


class Command(Protocol):
    """A running command, on a terminal or on pipes. Creating one starts it, or raises StartError.

    Several threads use it at once. Once the command has ended, the methods that act on it do nothing.
    """

    def output(self) -> Iterator[tuple[Kind, bytes]]:
        """Yield its output until it exits. Processes that it left in the background are not waited for."""

    def ending(self) -> tuple[int, dict[str, object]]:
        """After `output`: the exit code, negative for a signal, and the fields of a `Verdict`."""

    def write(self, data: bytes) -> None:
        """Write to its input, blocking while it does not read. Empty data ends the input."""

    def resize(self, rows: int, columns: int) -> None: ...

    def signal(self, name: str) -> None:
        """Signal its process group."""

    def act(self, action: str, signal_name: str) -> None:
        """Carry out the agent's action on a task. `signal_name` is the job's signal for `stop` or `warn`."""
